"""A stored model's label and steps, for the data of an update."""

from streamclf.errors import UsageError
from streamclf.features.layout import Layout
from streamclf.fitted.model import FittedModel
from streamclf.results import JobLog
from streamclf.rows.scan import Scan
from streamclf.rows.target import ARRAY_COLUMNS, Target
from streamclf.scoring.matching import check_columns


def bind(old: FittedModel, scan: Scan, log: JobLog) -> Target:
    settings = old.settings
    if {settings.label, settings.weight} & {*ARRAY_COLUMNS} - {*scan.catalog.columns}:
        raise UsageError(
            "The model was fitted on an array of labels or weights, which files do not hold. "
            "In Python, name their columns: load(MODEL).update(DATA, y, sample_weight)."
        )
    check_columns(old.encoder.layout, scan, log)
    return Target.bind(scan, settings.label, settings.weight, settings.group, settings.seed)


def with_spellings(layout: Layout, scan: Scan) -> Layout:
    """A key that is new to a category takes its folder's spelling, as in a fit."""
    return layout.knowing(lambda name: scan.catalog.columns[name].spellings)
