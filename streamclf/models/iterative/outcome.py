"""How a fit by passes ended."""

from streamclf.arrays import Json
from streamclf.models.iterative.descent import Descent
from streamclf.models.iterative.problem import SharedSetup


def conclude(rows: SharedSetup, descent: Descent) -> Json:
    """The keys that the fit adds to its result."""
    if not descent.converged:
        rows.training.job.warn(
            f"The fit had not converged when it stopped after {rows.journal.stage_passes:,} passes "
            f"of --max-passes {rows.options.max_passes:,}, at a loss of {descent.value:.6g}. The "
            "model is saved as it stood."
        )
    return {"converged": descent.converged, "solver_passes": rows.journal.passes}
