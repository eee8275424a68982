"""The passes of a model that stores its training rows, which is k-NN."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from streamclf.errors import DataError, UsageError
from streamclf.learning.passes import RowPasses
from streamclf.learning.tasks import CHANGED, ExampleReader, RowRange, counting_rows
from streamclf.models.parts import MemoryStore, Part, PartStore
from streamclf.models.training import PartMaker, T
from streamclf.rows.scan import batches_of
from streamclf.rows.target import Target
from streamclf.sources.contract import AS_WRITTEN, Shard


class RowParts:
    """Implements `models.training.Parts`."""

    def __init__(self, passes: RowPasses) -> None:
        self._passes, self._scan = passes, passes.surveyed.scan
        self._builds = 0

    def store(self) -> PartStore:
        store = self._passes.workspace.store
        if self._passes.job.distributed and isinstance(store, MemoryStore):
            raise UsageError("On a cluster this model needs a work_dir that all workers can reach.")
        return store

    def column_type(self, name: str, option: str) -> Any:
        column = self._scan.catalog.column(name, option)
        return column.written_type if column.meaning else column.type

    def column(self, name: str, work: Callable[[Iterator[Any]], T], title: str) -> list[T]:
        target = self._passes.surveyed.target
        if self._scan.catalog.columns[name].meaning:
            name += AS_WRITTEN
        shards = self._scan.shards([name, *target.columns], 1 + len(target.columns))
        each = partial(_on_column, target, name, work)
        results = self._passes.map_pass(each, shards, title, [shard.rows for shard in shards])
        if sum(rows for _, rows in results) != self._passes.surveyed.counts.rows:
            raise DataError(CHANGED)
        return [result for result, _ in results]

    def build(self, make: PartMaker, rows: int, title: str) -> list[Part]:
        self._builds += 1
        reader = self._passes.encoding_reader()
        work = partial(_build_part, reader, make, self.store(), f"build{self._builds}")
        runs = self._passes.even_runs(rows)
        return self._passes.map_pass(work, runs, title, [count for _, count, _ in runs])


def _on_column(
    target: Target, name: str, work: Callable[[Iterator[Any]], T], shard: Shard
) -> tuple[T, int]:
    """The result of `work` on one column of the shard's usable rows, and the number of those."""
    counts: list[int] = []
    batches = counting_rows(lambda own: target.read(batches_of([own]), Counter()), [shard], counts)
    return work(rows.batch.table.column(name) for rows in batches), sum(counts)


def _build_part(
    reader: ExampleReader,
    make: PartMaker,
    store: PartStore,
    stem: str,
    run: tuple[int, int, Sequence[RowRange]],
) -> Part:
    """Store the part for one run of rows, unless an interrupted job has done so already."""
    first_row, count, spans = run
    name = f"{stem}-{first_row}-{first_row + count}"
    if (found := store.find(name)) is not None:
        return found
    batches = (batch for span in spans for batch in reader.examples(span))
    return store.save(name, make(batches, first_row, count))
