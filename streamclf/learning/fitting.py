"""Fits a predictor on surveyed rows: plan, finish φ, solve."""

import numpy as np

from streamclf.errors import DataError, TransientError
from streamclf.fitted.settings import FitSettings
from streamclf.learning.parts import RowParts
from streamclf.learning.training import TrainingPasses
from streamclf.models.contract import Predictor
from streamclf.models.table import predictor_class
from streamclf.models.training import Training
from streamclf.outputs.scratch import tidying


def fit_predictor(passes: TrainingPasses, settings: FitSettings) -> Predictor:
    """Fit the predictor. It plans first, so that one pass takes the moments for it and for φ."""
    kind, options = predictor_class(settings.model), settings.model_options
    training = Training(passes.facts, passes, passes.job, RowParts(passes))
    try:
        kind.plan(training, options)
        passes.finish_encoder()
        return kind.fit(training, options)
    except np.linalg.LinAlgError as error:
        raise DataError(
            f"The fit's arithmetic overflowed float64 ({error}). Scale the weights or columns down."
        ) from error
    except (KeyboardInterrupt, TransientError):
        with tidying():
            passes.job.checkpoint.flush()
        raise
