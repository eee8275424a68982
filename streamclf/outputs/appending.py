"""The base of outputs that several jobs add to: each stages alone, and they commit in turn."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from streamclf.arrays import Json
from streamclf.errors import DataError, TransientError, UsageError, listing
from streamclf.outputs import append_checks, locks
from streamclf.outputs.predictions import SELECTED, PredictionOutput
from streamclf.outputs.staged_shards import StagedFiles, staged_shards
from streamclf.sources.schema import is_text
from streamclf.sources.tables.snapshot import map_children
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location, attempt

_JOB_PREFIX = "job-"


@dataclass(kw_only=True, eq=False, repr=False)
class SharedOutput(PredictionOutput):
    """Predictions whose job has a work folder and a lock of its own.

    The lock of the whole output is held only while the output is examined or changed.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.append and self.keys == ("prediction",):
            raise UsageError(
                "With --partition-by prediction, each --append would replace the rows of the last. "
                "Partition by a column such as the day, too."
            )
        self.key = self.key or files.unique_name()
        self._shared = self._work
        self._work = self._shared / f"{_JOB_PREFIX}{self.key[:32]}"

    @abstractmethod
    def _inspect(self) -> Json | None:
        """Do what `_examine` does, while no other job can commit."""

    @abstractmethod
    def _add(self, ready: StagedFiles, result: Json) -> None:
        """Publish the assembled files, while no other job can commit."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        files.remove_if_empty(self._shared)

    def _examine(self) -> Json | None:
        with self._turn():
            return self._inspect()

    def _prepare(self) -> None:
        """Do nothing, since the output is examined again at the commit."""

    def _tidy(self) -> None:
        self._clear()

    def _publish(self, ready: StagedFiles, result: Json) -> None:
        with self._turn():
            self._confirm_lock()
            if self._inspect() is None:
                self._add(ready, result)
            self._discard_stopped_jobs()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with ExitStack() as stack:
            for folder in reversed(files.make_folder(self._shared, self.location)):
                stack.callback(files.remove_if_empty, folder)
            stack.callback(locks.wait_for(self._shared, self.location).release)
            yield

    def _discard_stopped_jobs(self) -> None:
        for name in set(files.children(self._shared)) - {self._work.name}:
            work = self._shared / name
            if name.startswith(_JOB_PREFIX) and set(files.children(work)) - {locks.LOCK_NAME}:
                with suppress(TransientError):  # The job is still running.
                    lock = locks.acquire(work, self.location)
                    files.remove_tree(work)
                    lock.release()

    def _check_no_overlap(self, results: Iterable[Json | None]) -> None:
        """Check against the results of the other jobs whose rows the output holds."""
        earlier = [result[SELECTED] for result in results if result and SELECTED in result]
        if self.selected and not self.keys:
            self.warnings = append_checks.overlap_warnings(self.location, self.selected, earlier)

    def _staged_rows(self) -> dict[str, int]:
        """The number of rows in each file of the run's folder."""
        staged = staged_shards(self.writer.run, self._count).values()
        rows = {file: count for part in staged for file, count in part.survey.items()}
        return rows | {part.file: part.rows for part in staged}

    def _check_replacement(
        self, going: Sequence[tuple[str, Location]], coming: Iterable[tuple[str, int]]
    ) -> None:
        """Each old file comes with its partition, and each new one is a partition and its rows."""
        going = [(folder, file) for folder, file in going if folder]
        footers = files.for_each(footer, [file for _, file in going], self.location)
        old = [(folder, each.num_rows) for (folder, _), each in zip(going, footers, strict=True)]
        fixed = self.selected.fixed_columns if self.selected else ()
        if old:
            self.warnings = append_checks.replacement_warnings(self.location, old, coming, fixed)

    def _check_keys(self, held: Sequence[str]) -> None:
        if tuple(held) != self.keys:
            raise UsageError(
                f"{self.location} is partitioned by {listing(held)}. Give --partition-by "
                f"{','.join(held)}, or choose another output."
                if held
                else f"{self.location} has no partitions. Leave out --partition-by, or choose "
                "another output."
            )

    def _adopt_columns(self, held: pa.Schema) -> None:
        """Take the order and types of the output's columns, or refuse if ours do not fit them."""
        own = {f.name: f.type for f in self.schema}
        faults = [f"it has no {name!r}" for name in own if name not in (*held.names, *self.keys)]
        for field in held:
            if field.name not in own:
                faults.append(f"this job writes no {field.name!r}")
            elif field.name in self.keys and is_text(field.type):
                continue
            elif not _fits(own[field.name], field.type):
                faults.append(f"its {field.name!r} holds {field.type}, not {own[field.name]}")
            elif self._run and _plain(own[field.name]) != _plain(field.type):
                raise TransientError(
                    f"Another job changed the columns of {self.location}. Run the same command "
                    "again."
                )
        if faults:
            raise UsageError(
                f"{self.location} has other columns than this job: {'; '.join(faults[:5])}. Give "
                "the options that it was written with, such as --keep and --proba, or choose "
                "another output."
            )
        keys = [self.schema.field(name) for name in self.keys if name not in held.names]
        self.schema = pa.schema([*held, *keys])


def _fits(own: pa.DataType, held: pa.DataType) -> bool:
    """Whether the held type is the same as our own, or wider."""
    schemas = [pa.schema([("column", _plain(kind))]) for kind in (held, own)]
    try:
        return bool(pa.unify_schemas(schemas, promote_options="permissive") == schemas[0])
    except pa.ArrowException:
        return False


def _plain(kind: pa.DataType) -> pa.DataType:
    """The type without what only concerns its layout in memory."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if is_text(kind):
        return pa.string()
    return map_children(kind, lambda item: pa.field(item.name, _plain(item.type)))


def footer(file: Location) -> pq.FileMetaData:
    def read() -> pq.FileMetaData:
        with file.fs.open(file.path, "rb", cache_type="none") as stream:
            return pq.read_metadata(stream)

    try:
        return attempt(read, file, "read")
    except ValueError as error:
        raise DataError(f"{file} is damaged: {error} Restore it, or remove it.") from None
