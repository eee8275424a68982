"""Finding a model's columns in the data that it is given."""

from streamclf.errors import DataError, listing
from streamclf.features.encoder import Encoder
from streamclf.features.layout import Layout
from streamclf.features.steps.numbers import Numeric
from streamclf.features.steps.sparse_vectors import SparseVector
from streamclf.features.steps.step import ColumnTypeError
from streamclf.features.values import is_vector
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.target import ARRAY_COLUMNS
from streamclf.sources.memory import MATRIX_COLUMN


def only_vector(encoder: Encoder) -> Numeric | SparseVector | None:
    """φ's one column, if that is a vector: a matrix can stand for it."""
    first, *others = encoder.layout.steps
    if not isinstance(first, Numeric | SparseVector):
        return None
    if any(step.columns != first.columns for step in others):
        return None
    return first if first.length else None


def reading(encoder: Encoder, scan: Scan) -> Encoder:
    """φ for this data. A matrix has no name, so it pairs with the other side's only vector."""
    vector, own = only_vector(encoder), [n for n in scan.selected if n not in ARRAY_COLUMNS]
    vectors = {name for name in own if is_vector(scan.catalog.columns[name].type)}
    own = [name for name in own if scan.catalog.columns[name].parent not in vectors]
    found = [name for name in own if name in vectors]
    if vector and vector.column not in found and len(found) == 1:
        if vector.column == MATRIX_COLUMN or own == [MATRIX_COLUMN]:
            return encoder.of_column(found[0])
    elif vector and vector.column == MATRIX_COLUMN not in own:
        raise DataError(
            "The model was fitted on a matrix, so give it one (X.to_numpy()) or just one column "
            f"of vectors. The data has {listing(found) or 'none'}."
        )
    return encoder


def check_columns(layout: Layout, scan: Scan, log: JobLog) -> None:
    catalog = scan.catalog
    where = f" in {catalog.files[0].path}" if catalog.files else ""
    for name in layout.columns:
        if name not in catalog.columns:  # a struct that is all null may have been given no fields
            holder = next((top for top in scan.selected if name.startswith(f"{top}.")), None)
            if holder is not None and scan.blank_if_null(name, holder):
                continue
        if (
            not catalog.column(name, "a feature of the model").is_blank
            and name not in scan.selected
        ):
            raise DataError(f"The model needs column {name!r}, which is dropped. Select it.")
    log.warn_all(catalog.warnings)
    while True:
        try:
            return log.warn_all(layout.check(lambda name: catalog.columns[name].type, where))
        except ColumnTypeError as error:  # writers give a column of nulls any type
            name = error.column
            if name not in layout.columns or not scan.blank_if_null(name, name):
                raise
