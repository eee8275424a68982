"""The one way to learn a classifier: survey the rows, finish φ, fit the predictor.

`fit`, `update`, `--sync` and `compare` all call `learn`, and differ only in their `Start`.
"""

import numpy as np

from streamclf.errors import DataError, TransientError
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.learning.assembling import assemble
from streamclf.learning.enough_memory import naming_enough
from streamclf.learning.parts import RowParts
from streamclf.learning.services import Workspace
from streamclf.learning.start import FreshStart, Start
from streamclf.learning.training import TrainingPasses
from streamclf.models.contract import Predictor
from streamclf.models.table import predictor_class
from streamclf.models.training import Training
from streamclf.outputs.scratch import tidying
from streamclf.rows.scan import Scan


def learn(
    scan: Scan, settings: FitSettings, workspace: Workspace, start: Start | None = None
) -> FittedModel:
    """Fit the model that the settings describe on the scan's rows."""
    start = start or FreshStart()
    passes = start.survey(scan, settings, workspace)
    with (
        start.explaining_refusals(passes, settings),
        naming_enough(passes.surveyed, settings, passes.earlier),
    ):
        predictor = _fit_predictor(passes, settings)
        model = assemble(passes, predictor, settings)
    return start.finish(model, passes)


def _fit_predictor(passes: TrainingPasses, settings: FitSettings) -> Predictor:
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
