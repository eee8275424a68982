"""The one way to learn a classifier: choose it, survey the rows, finish φ, fit the predictor.

`fit`, `update`, `--sync` and `compare` all call `learn`, and differ only in their `Start`.
"""

from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.learning.assembling import assemble
from streamclf.learning.fitting import fit_predictor, suggesting_memory_limit
from streamclf.learning.services import Workspace
from streamclf.learning.start import FreshStart, Start
from streamclf.rows.scan import Scan


def learn(
    scan: Scan, settings: FitSettings, workspace: Workspace, start: Start | None = None
) -> FittedModel:
    """Fit the model that the settings describe on the scan's rows."""
    start = start or FreshStart()
    if settings.needs_contest and isinstance(start, FreshStart):
        from streamclf.learning.auto.contest import choose

        settings = choose(scan, settings, workspace)
    passes = start.survey(scan, settings, workspace)
    with (
        start.explaining_refusals(passes, settings),
        suggesting_memory_limit(passes.surveyed, settings, passes.earlier),
    ):
        predictor = fit_predictor(passes, settings)
        model = assemble(passes, predictor, settings)
    return start.finish(model, passes)
