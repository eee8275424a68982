"""`--append` to a folder of Parquet parts."""

import os
from dataclasses import dataclass, replace

from streamclf.arrays import Json
from streamclf.errors import UsageError
from streamclf.outputs import publishing
from streamclf.outputs.append_checks import check_spelling, input_partition
from streamclf.outputs.appending import SharedOutput, footer
from streamclf.outputs.staged_shards import StagedFiles
from streamclf.sources.files import hive
from streamclf.sources.files.record import (
    RECORD_NAME,
    SUCCESS_NAME,
    PredictionsRecord,
    folder_of,
)
from streamclf.stores import file_operations as files


@dataclass(kw_only=True, eq=False, repr=False)
class AppendedFolder(SharedOutput):
    """A folder that changes one partition at a time.

    The record first lists the files that are to come and to go. If the job is then killed, the
    next one finishes each partition whose new files have all arrived, and undoes the others.
    """

    def _inspect(self) -> Json | None:
        publishing.restore(self.location)
        record, held = self._own_files()
        if record and not all(name.endswith(".parquet") for name in held):
            raise UsageError(
                f"{self.location} holds Zarr, which takes no --append. Choose another output."
            )
        is_marked = files.size_of(self.location / SUCCESS_NAME) is not None
        if record and record.version and (record.coming or record.going or not is_marked):
            record = self._settle(record, held)
        elif record and not is_marked:
            raise UsageError(
                f"{self.location} is unfinished: it has no {SUCCESS_NAME}. Run the job that "
                "wrote it again, or choose another output."
            )
        self._record = record = record or PredictionsRecord(None, None, {})
        self._present = {name: size for name, size in held.items() if name in record.files}
        if self._present:
            first = min(self._present)
            if not self._has_no_rows():
                self._check_keys(list(hive.keys_of(folder_of(first), "")))
            self._adopt_columns(
                footer(self.location / first).schema.to_arrow_schema().remove_metadata()
            )
        for done in record.jobs:
            if self.job and done["job"] == self.job and done["files"].items() <= held.items():
                return dict(done["result"])
        self._check_no_overlap(done["result"] for done in record.jobs if done["key"] != self.key)
        return None

    def _has_no_rows(self) -> bool:
        """Whether the only file is the one that holds the schema of an empty output."""
        first, *others = self._present
        return not (others or folder_of(first) or footer(self.location / first).num_rows)

    def _add(self, ready: StagedFiles, result: Json) -> None:
        old, version = self._record, self._record.version + 1
        if self._present and not result["rows"]:
            ready = {}
        # The version keeps new names apart from old ones, and sorts them later.
        ready = {_versioned(name, version): staged for name, staged in ready.items()}
        coming = {name: size for name, (_, size) in ready.items()}
        written = set(map(folder_of, coming))
        same_rows = {name for done in old.jobs if done["key"] == self.key for name in done["files"]}
        replaced = set(map(input_partition, written)) - {""}
        going = {
            n for n in old.files if n in same_rows or input_partition(folder_of(n)) in replaced
        }
        if self.keys and going:
            rows = self._staged_rows()
            self._check_replacement(
                [(folder_of(name), self.location / name) for name in going & self._present.keys()],
                [(folder_of(name), rows[file]) for name, (file, _) in ready.items()],
            )
        check_spelling(self.location, set(map(folder_of, self._present)), written)
        if coming and self._present and self._has_no_rows():
            going |= self._present.keys()
        self.replaced = len({folder_of(n) for n in going & self._present.keys()} - {""})
        # A partition that the user has deleted leaves the record.
        folders = {"", *map(folder_of, self._present)}
        listed = {name: size for name, size in old.files.items() if folder_of(name) in folders}
        kept = {name: size for name, size in listed.items() if name not in going}
        own = {"key": self.key, "job": self.job, "result": result, "files": coming}
        record = PredictionsRecord(
            None,  # so that no job without --append takes the whole folder for its own
            result,
            kept,
            version=version,
            appends=[*old.jobs, own],
            coming=coming,
            going={name: size for name, size in listed.items() if name in going},
        )
        sources = {name: self.writer.run / file for name, (file, _) in ready.items()}
        if "" in written and self._swap_all(record, sources):
            return
        files.make_folder(self.location)
        files.write_bytes(self.location / RECORD_NAME, record.encode(), self._work)
        publishing.add_partitions(self.location, sources, self._work)
        self._settle(record, files.list_files(self.location))

    def _swap_all(self, record: PredictionsRecord, sources: publishing.StagedLocations) -> bool:
        """Swap the whole folder for one with links to its files, if the file system allows."""
        if not publishing.can_rename(self.location):
            return False
        kept = record.files.keys() & self._present.keys()
        links = {name: self.writer.run / files.unique_name() for name in kept}
        try:
            for name, link in links.items():
                os.link((self.location / name).path, link.path)
        except OSError:
            return False
        whole = _settled(record, record.files | record.coming)
        publishing.rename_in(self.location, {**links, **sources}, whole)
        for name in ("new", "old"):
            files.remove_tree(self._shared / name)
        return True

    def _settle(self, record: PredictionsRecord, held: dict[str, int]) -> PredictionsRecord:
        """Leave each partition with either all its old files or all its new ones."""
        undone = {folder_of(name) for name, size in record.coming.items() if held.get(name) != size}
        arrived = {n: size for n, size in record.coming.items() if folder_of(n) not in undone}
        staying = {n: size for n, size in record.going.items() if folder_of(n) in undone}
        whole = _settled(record, record.files | arrived | staying)
        unwanted = (record.coming | record.going).keys() & (held.keys() - whole.files.keys())
        files.remove_files(self.location, unwanted)
        for name in unwanted:
            del held[name]
        files.write_bytes(self.location / RECORD_NAME, whole.encode(), self._shared)
        files.write_bytes(self.location / SUCCESS_NAME, b"", self._shared)
        return whole


def _settled(record: PredictionsRecord, kept: dict[str, int]) -> PredictionsRecord:
    """The record with only these files, and without the jobs that have none of them."""
    appends = [done for done in record.appends if not kept.keys().isdisjoint(done["files"])]
    return replace(record, files=kept, appends=appends, coming={}, going={})


def _versioned(name: str, version: int) -> str:
    folder, _, number = name.rpartition("part-")
    return f"{folder}part-v{version:06}-{number}"
