"""Matches the columns that a model was fitted on to the columns of new data."""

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
    """Return the step that reads a vector, if that vector is the model's only input column."""
    first, *others = encoder.layout.steps
    if not isinstance(first, Numeric | SparseVector):
        return None
    if any(step.columns != first.columns for step in others):
        return None
    return first if first.length else None


def encoder_for(encoder: Encoder, scan: Scan) -> Encoder:
    """Return the model's encoder (φ), adapted if need be to the name of the data's vector column.

    An in-memory matrix is read as one vector column with a placeholder name. So a model fitted on a
    matrix reads the data's only vector column, and one fitted on a vector column accepts a matrix.
    """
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
    """Raise a `DataError` unless the data has each of the model's columns, with a usable type."""
    catalog = scan.catalog
    where = f" in {catalog.files[0].path}" if catalog.files else ""
    for name in layout.columns:
        if name not in catalog.columns:
            # Accept a missing field of an all-null struct, since a writer may omit such fields.
            holder = next((top for top in scan.selected if name.startswith(f"{top}.")), None)
            if holder is not None and scan.blank_if_null(name, holder):
                continue
        column = catalog.column(name, "a feature of the model")
        if not column.is_blank and name not in scan.selected:
            raise DataError(f"The model needs column {name!r}, which is dropped. Select it.")
    log.warn_all(catalog.warnings)
    while True:
        try:
            return log.warn_all(layout.check(lambda name: catalog.columns[name].type, where))
        except ColumnTypeError as error:
            # A column that is all null may have been written with any type, so it is accepted.
            name = error.column
            if name not in layout.columns or not scan.blank_if_null(name, name):
                raise
