"""Which rows a job scores, in a form that a later `--append` can compare with its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from streamclf.expressions.expression import parse
from streamclf.rows.scan import FilteredFiles, Scan, digest
from streamclf.sources.contract import Shard
from streamclf.sources.files.catalog import FileCatalog


class SelectedRows:
    def __init__(self, scan: Scan) -> None:
        self._scan, catalog, where = scan, scan.catalog, scan.where
        if isinstance(catalog, FileCatalog):
            tests = catalog.open_conditions(where)
        else:
            tests = {n: [where.canonical] if where else [] for n in range(len(catalog.files))}
        files = {number: catalog.files[number] for number in tests}
        # This stays the same when the data gains rows that are not selected.
        self.key = digest(sorted((f.path, f.fingerprint, tests[n]) for n, f in files.items()))
        # A source is a path or a table. Its files may grow or be rewritten and keep their rows.
        self._numbers: dict[str, list[int]] = defaultdict(list)
        self.filters: dict[str, str] = {}
        for number, file in files.items():
            self._numbers[source := digest(file.table or file.path)[:16]].append(number)
            self.filters[source] = f"({where.canonical})" if where else ""

    @property
    def fixed_columns(self) -> set[str]:
        """The columns that the filter sets equal to one value."""
        parts = self._scan.where.conjuncts() if self._scan.where else []
        equal = (p for p in parts if re.fullmatch(r"(`[^`]*`|\S+) == ('[^']*'|\S+)", p.canonical))
        return {part.columns[0] for part in equal if len(part.columns) == 1}

    def count_shared(self, others: Iterable[Mapping[str, str]]) -> int:
        """How many of these rows any other job selected too, given the `filters` of each."""
        tests: dict[int, set[str]] = defaultdict(set)
        for other in others:
            for source in other.keys() & self.filters.keys():
                for number in self._numbers[source]:
                    tests[number].add(other[source])
        alike: dict[str, dict[int, int]] = defaultdict(dict)
        for number, own in tests.items():
            alike["" if "" in own else " or ".join(sorted(own))][number] = 0
        where, segments = self._scan.where, []
        for text, first_rows in alike.items():
            both = where if not text else where & parse(text) if where else parse(text)
            segments.append(FilteredFiles(both, first_rows))
        shards = self._scan.over(segments).shards([], 1)
        return sum(self._scan.runtime.map(_count, shards, "Comparing with the output"))


def _count(shard: Shard) -> int:
    return sum(map(len, shard.batches()))
