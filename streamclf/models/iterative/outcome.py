"""How a fit by passes ended."""

from streamclf.arrays import Json
from streamclf.models.iterative.descent import Descent
from streamclf.models.iterative.problem import SharedSetup


def conclude(rows: SharedSetup, descent: Descent) -> Json:
    """The keys that the fit adds to its result."""
    if not descent.converged:
        rows.training.job.warn(
            f"The fit stopped at pass {rows.journal.stage_passes:,} (--max-passes "
            f"{rows.options.max_passes:,}) with a loss of {descent.value:.6g}, before it had "
            "converged. The model is saved as it stood."
        )
    return {
        "solver": "newton" if descent.is_newton else "preconditioned passes",
        "solver_passes": rows.journal.passes,
        "converged": descent.converged,
    }
