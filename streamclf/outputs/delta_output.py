"""Predictions as a Delta table: tasks write the files, and one commit makes them its rows."""

import json
import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import DataError, TransientError, UsageError, listing
from streamclf.outputs import guards, publishing
from streamclf.outputs.append_checks import input_partition
from streamclf.outputs.appending import SharedOutput
from streamclf.outputs.manifest import WORK_NAME
from streamclf.outputs.staged_shards import StagedFiles
from streamclf.sources.files import hive
from streamclf.sources.files.record import RECORD_NAME, folder_of
from streamclf.sources.tables.delta import LOG_NAME, DeltaSnapshot, connection
from streamclf.sources.tables.snapshot import key_texts, map_children, read_log
from streamclf.stores import file_operations as files

_APPLICATION = "streamclf"  # Its transaction holds the last version that replaced all the rows.
_OWN_PART = re.compile(r"(.*/)?part-v\d+-[0-9a-f]{16}-\d+\.parquet")
# The features that a writer of whole files honours, as long as no column or setting uses them.
_FEATURES = {"appendOnly", "changeDataFeed", "checkConstraints", "columnMapping", "invariants"}
_FEATURES |= {"deletionVectors", "generatedColumns", "timestampNtz", "variantType"}
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.null(): pa.string(),
}


@dataclass(kw_only=True, eq=False, repr=False)
class DeltaOutput(SharedOutput):
    """A Delta table. Each commit holds the job's result, and a transaction named by its key."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._url, self._options, self._secrets = connection(self.location)
        self.schema = _delta_schema(self.schema)
        self._version: int | None = None  # of this run's commit, once that has been tried

    def _inspect(self) -> Json | None:
        self._snapshot: DeltaSnapshot | None = None
        self._same_rows: set[str] = set()  # the names of files that an earlier run left
        if not any(name[0].isdigit() for name in files.children(self.location / LOG_NAME)):
            self._check_empty()
            return None
        self._snapshot = DeltaSnapshot(self.location, None)
        inspect = partial(self._inspect_table, self._snapshot)
        return read_log(inspect, str(self.location), self._secrets)

    def _check_empty(self) -> None:
        """Refuse other files than those of a job that was killed before the first commit."""
        held = files.list_files(self.location)
        if RECORD_NAME in held:
            raise UsageError(
                f"{self.location} holds predictions as plain Parquet, and its name now means a "
                "Delta table. Rename that folder, or choose another output."
            )
        own = (f"{WORK_NAME}/", f"{LOG_NAME}/")
        self._left = [name for name in held if not name.startswith(own)]
        guards.refuse_foreign(self.location, (n for n in self._left if not _OWN_PART.fullmatch(n)))

    def _inspect_table(self, snapshot: DeltaSnapshot) -> Json | None:
        table = snapshot.table
        replaced_at = table.transaction_version(_APPLICATION)
        added_at = table.transaction_version(f"{_APPLICATION}-{self.key}")
        if added_at is not None and added_at >= (replaced_at or 0):
            # Under --overwrite, only this run's own commit counts, whose answer may have been lost.
            is_retry = added_at == self._version
            if (is_retry or not self.overwrite) and (result := self._earlier(snapshot, added_at)):
                return result
        if not (self.append or self.overwrite):
            folders = (file.partition for file in snapshot.files)
            raise guards.needs_append(self.location, "a Delta table", folders)
        held = pa.schema(table.schema().to_arrow())
        if obstacles := _obstacles(snapshot, held):
            raise UsageError(
                f"The table {self.location} has {'; '.join(obstacles[:3])}, which streamclf cannot "
                "honour when it writes. Write to another table, and merge that into this one."
            )
        self._check_keys(table.metadata().partition_columns)
        if self.overwrite:
            self._check_removal(snapshot)
        elif not self.keys:
            commits = table.history(snapshot.version - (replaced_at or 0) + 1)
            notes = (commit.get(_APPLICATION, {}) for commit in commits)
            self._check_no_overlap(n.get("result") for n in notes if n.get("key") != self.key)
        # A commit cannot add the feature that times without a zone need.
        may_differ = "timestamp_ntz" not in self._delta_json() or "timestampNtz" in (
            table.protocol().writer_features or ()
        )
        if not (self.overwrite and replaced_at is not None and may_differ):
            self._adopt_columns(held)
        return None

    def _earlier(self, snapshot: DeltaSnapshot, version: int) -> Json | None:
        """Return the result of the commit that added these rows, unless it must be made again."""
        commit = files.read_bytes(self.location / LOG_NAME / f"{version:020}.json") or b""
        actions = [json.loads(line) for line in commit.splitlines()]
        note = next((a["commitInfo"].get(_APPLICATION) for a in actions if "commitInfo" in a), None)
        added = {unquote(a["add"]["path"]).rpartition("/")[2] for a in actions if "add" in a}
        self._same_rows = added & {file.location.name for file in snapshot.files}
        if note and self._same_rows == added:
            is_same = note["job"] == self.job or version == self._version
            return note["result"] if is_same else None
        if self.keys or (note and snapshot.rewrote(added, version) is False):
            return None
        cause = f"Version {version} of {self.location} added these rows"
        if not note:
            raise UsageError(
                f"{cause}, and is no longer in the log. Adding them again could repeat them, so "
                "choose another output."
            )
        warning = (
            f"{cause}. Another program has rewritten their files since, and may have changed them."
        )
        return {**note["result"], "warnings": [*note["result"]["warnings"], warning]}

    def _check_removal(self, snapshot: DeltaSnapshot) -> None:
        if snapshot.table.metadata().configuration.get("delta.appendOnly", "").lower() == "true":
            raise UsageError(
                f"The table {self.location} has delta.appendOnly, and this job would replace rows "
                "of it. Choose another output, or unset that property."
            )

    def _add(self, ready: StagedFiles, result: Json) -> None:
        from deltalake.transaction import AddAction

        rows = self._staged_rows()
        version = self._snapshot.version + 1 if self._snapshot else 0
        prefix, now = f"part-v{version:06}-{files.unique_name()}", time.time_ns() // 10**6
        adds, sources, written = [], {}, Counter[str]()
        for name, (file, size) in ready.items():
            if rows.get(file):
                path = prefix.join(name.rsplit("part", 1))
                values, partition = self._partition(folder_of(name))
                stats = json.dumps({"numRecords": rows[file]})
                adds.append(AddAction(path, size, values, now, True, stats))
                sources[path] = self.writer.run / file
                written[partition] += rows[file]
        self._removals(written)  # A refusal must come before any file is moved.
        if not self._snapshot:
            files.remove_files(self.location, self._left)
        files.make_folder(self.location / LOG_NAME)  # Readers must not take it for plain Parquet.
        publishing.move_files(self.location, sources)
        commit = partial(self._commit, adds, written, result)
        read_log(commit, str(self.location), self._secrets, "write")

    def _partition(self, folder: str) -> tuple[dict[str, str | None], str]:
        """Return a folder's values as the log spells them, and as `TableFile.partition` does."""
        values, texts = {}, {}
        for name, text in hive.keys_of(folder, "").items():
            if text == "":
                raise DataError(
                    f"--partition-by {name} has an empty text, which a Delta table would read as "
                    "null. Choose other columns, and --keep this one."
                )
            typed = hive.key_column([text], [1], self.schema.field(name).type).dictionary_decode()
            texts[name] = text = key_texts(typed)[0]
            values[name] = (
                text.removesuffix("Z") if text and pa.types.is_timestamp(typed.type) else text
            )
        return values, hive.folder_of(texts)

    def _removals(self, written: Counter[str]) -> list[Any]:
        """Return the actions that remove the files of these partitions, or of the same rows."""
        from deltalake.transaction import RemoveAction

        if not (snapshot := self._snapshot) or self.overwrite:
            return []
        replaced = set(map(input_partition, written)) - {""}
        going = [
            file
            for file in snapshot.files
            if input_partition(file.partition) in replaced or file.location.name in self._same_rows
        ]
        self._check_replacement([(f.partition, f.location) for f in going], written.items())
        if going:
            self._check_removal(snapshot)
        self.replaced = len({file.partition for file in going if file.partition})
        root, now = f"{self.location.path}/", time.time_ns() // 10**6
        return [RemoveAction(f.location.path.removeprefix(root), True, now, f.size) for f in going]

    def _commit(
        self, adds: list[Any], written: Counter[str], result: Json, tries: int = 10
    ) -> None:
        """Commit on top of the version last read. After a conflict, read the table and repeat."""
        import deltalake
        from deltalake import transaction

        if self._version is not None and self._inspect() is not None:
            return
        self._version = self._snapshot.version + 1 if self._snapshot else 0
        names = [f"{_APPLICATION}-{self.key}"]
        names += [_APPLICATION] if self.overwrite or not self._snapshot else []
        note: Json = {"model_checksum": self.model_checksum, "job": self.job, "key": self.key}
        note |= {"result": result}
        properties = transaction.CommitProperties(
            {_APPLICATION: note}, 0, [transaction.Transaction(n, self._version) for n in names]
        )
        schema = deltalake.Schema.from_json(self._delta_json())
        shared: Json = {"partition_by": list(self.keys), "commit_properties": properties}
        try:
            if self._snapshot:
                mode = "overwrite" if self.overwrite else "append"
                actions = [*adds, *self._removals(written)]
                self._snapshot.table.create_write_transaction(actions, mode, schema, **shared)
            else:
                transaction.create_table_with_add_actions(
                    self._url, schema, adds, storage_options=self._options, **shared
                )
        except deltalake.exceptions.CommitFailedError:
            if DeltaSnapshot(self.location, None).version < self._version:
                raise
            if not tries:
                raise TransientError(
                    f"Other programs keep changing {self.location}. Run the same command again."
                ) from None
            self._commit(adds, written, result, tries - 1)

    def _delta_json(self) -> str:
        import deltalake

        return str(deltalake.Schema.from_arrow(self.schema).to_json())


def _obstacles(snapshot: DeltaSnapshot, held: pa.Schema) -> list[str]:
    """List what the table demands of a writer that copying in whole files would not honour."""
    protocol, settings = snapshot.table.protocol(), snapshot.table.metadata().configuration
    found = [f"the feature {name}" for name in set(protocol.writer_features or ()) - _FEATURES]
    if protocol.min_writer_version not in (1, 2, 3, 4, 7):
        found.append(f"writer version {protocol.min_writer_version}")
    found += [f"the setting {name}" for name in settings if name.startswith("delta.constraints.")]
    fields = list(held)
    for field in fields:
        fields += [field.type.field(number) for number in range(field.type.num_fields)]
        notes = [key.decode() for key in field.metadata or ()]
        rules = [note for note in notes if note.startswith(("delta.", "__CHAR_VARCHAR"))]
        is_map_part = field.name in ("key", "key_value", "entries") and field.name not in held.names
        rules += [] if field.nullable or is_map_part else ["NOT NULL"]
        found += [f"{rule} on {field.name!r}" for rule in rules]
    if any(file.deletions for file in snapshot.files):
        found.append("deletion vectors")
    if not all(f.location.path.startswith(f"{snapshot.root.path}/") for f in snapshot.files):
        found.append("files outside its folder")
    return sorted(found)


def _delta_schema(schema: pa.Schema) -> pa.Schema:
    """Give each column the Delta type that holds its values, or refuse it."""
    import deltalake

    counts = Counter(name.lower() for name in schema.names)
    if alike := [name for name in schema.names if counts[name.lower()] > 1]:
        raise UsageError(
            f"A Delta table cannot tell the columns {listing(alike)} apart, as it ignores case. "
            "Leave them out, or write a Parquet folder."
        )
    fields: list[pa.Field] = []
    for field in schema:
        try:
            fields += pa.schema(
                deltalake.Schema.from_arrow(pa.schema([_widened(field)])).to_arrow()
            )
        except Exception:  # deltalake raises no narrower class.
            raise UsageError(
                f"A Delta table cannot hold {field.name!r}, which is {field.type}. Leave it out, "
                "or write a Parquet folder."
            ) from None
    return pa.schema(fields)


def _widened(field: pa.Field) -> pa.Field:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_timestamp(kind):
        kind = pa.timestamp("us", kind.tz and "UTC")
    return pa.field(field.name, map_children(_WIDER.get(kind, kind), _widened))
