"""Where a job that uses a fitted model runs."""

from contextlib import AbstractContextManager

from streamclf.fitted.model import FittedModel
from streamclf.rows.selection import Selection
from streamclf.runtime.runtime import RunOptions, Runtime, start


def start_scoring(
    model: FittedModel, data: Selection, execution: RunOptions
) -> AbstractContextManager[Runtime]:
    """A predictor that scores in blocks searches its own rows, so its job is never small."""
    return start(execution, None if model.predictor.block_rows else data.source)
