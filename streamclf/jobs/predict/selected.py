"""Which rows a job scores, in a form that a later `--append` can compare with its own."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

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
        self._numbers = {
            digest([catalog.files[n].path, catalog.files[n].fingerprint])[:16]: n for n in tests
        }
        # For each file, by a digest: the parts of the filter that some of its rows may fail. This
        # stays the same when the data gains rows that are not selected.
        self.by_file = {name: tests[number] for name, number in self._numbers.items()}

    @property
    def fixed_columns(self) -> set[str]:
        """The columns that the filter sets equal to one value."""
        parts = self._scan.where.conjuncts() if self._scan.where else []
        equal = (p for p in parts if re.fullmatch(r"(`[^`]*`|\S+) == ('[^']*'|\S+)", p.canonical))
        return {part.columns[0] for part in equal if len(part.columns) == 1}

    def count_shared(self, others: Iterable[Mapping[str, Sequence[str]]]) -> int:
        """How many of these rows any other job selected too, given the `by_file` of each."""
        tests: dict[int, set[str]] = defaultdict(set)
        for other in others:
            for name in other.keys() & self.by_file.keys():
                tests[self._numbers[name]].add(" and ".join(f"({test})" for test in other[name]))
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
