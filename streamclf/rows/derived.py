"""A scan's columns together with those that `--derive` adds."""

from collections.abc import Sequence

import pyarrow as pa

from streamclf.errors import UsageError
from streamclf.features.steps.derived import Derived
from streamclf.features.values import is_discrete
from streamclf.sources.contract import Catalog, Column


def with_derived(catalog: Catalog, derived: Sequence[Derived]) -> Catalog:
    """A catalog with the derived columns added, for looking up names and types only."""
    wider = Catalog(dict(catalog.columns), catalog.files, catalog.warnings)
    for step in derived:
        kind = step.type(lambda name: wider.column(name, "in --derive").type)
        if not (is_discrete(kind) or pa.types.is_null(kind)):
            raise UsageError(
                f"--derive {step.name!r} gives {kind}, where a number, text or time is expected."
            )
        wider.columns[step.name] = Column(step.name, kind)
    return wider
