"""Tells whether a fit's result depends on its memory limit and its number of workers."""

from streamclf.fitted.settings import FitSettings
from streamclf.outputs.model_folder import Plan
from streamclf.runtime.runtime import Runtime

# These reach the same solution, up to rounding, within any limit that lets them run.
_INDEPENDENT = ("least-squares", "logistic", "lda", "qda", "naive-bayes", "tree")


def memory_plan(runtime: Runtime, *fits: FitSettings) -> Plan:
    """The memory limit and task counts, which decide the size of samples and partitions."""
    where = "a cluster" if runtime.distributed else "threads"
    # Only a network depends on the number of workers, which changes whenever one is lost.
    in_all = (
        f", {runtime.concurrency} in all" if any(fit.model == "network" for fit in fits) else ""
    )
    return Plan(runtime.budget.limit, f"{runtime.budget.threads} tasks on {where}{in_all}")


def fit_plan(runtime: Runtime, fit: FitSettings) -> Plan | None:
    """The memory plan, or None if the fitted model does not depend on it."""
    is_independent = fit.model in _INDEPENDENT and not fit.keep_summaries
    return None if is_independent else memory_plan(runtime, fit)
