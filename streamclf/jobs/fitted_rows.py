"""A model's training rows among the rows that it is judged on."""

from streamclf.jobs.model import Model
from streamclf.jobs.scan import Scan
from streamclf.jobs.seen import Overlap


def fitted_rows_in(scan: Scan, model: Model) -> Overlap:
    """What tells the model's training rows, once the data is known to have the columns for it."""
    overlap = model.overlap(scan.catalog)
    for name in overlap.columns:
        scan.catalog.column(name, "in the fit's --where, which tells the fitted rows")
    return overlap
