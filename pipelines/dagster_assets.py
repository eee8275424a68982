"""The daily job as Dagster assets, partitioned by day, with the gate as a check.

Dagster skips whatever follows a failed op. So one op makes all the assets, and fails at its end.
"""

from collections.abc import Iterator
from datetime import date

import dagster as dg

if __package__:
    from .cron import run_day
    from .settings import Settings
    from .steps import STEPS, StepError
else:  # loaded as a file, with pipelines/ on the path
    from pipelines.cron import run_day
    from pipelines.settings import Settings
    from pipelines.steps import STEPS, StepError

settings = Settings.load()
DAYS = dg.DailyPartitionsDefinition("2026-01-01", end_offset=1)  # the offset takes in today
# Each step's asset, and the assets that it is made from.
ASSETS = {
    "train": ("trained_model", []),
    "limit": ("candidate_model", ["trained_model"]),
    "publish": ("published_model", ["candidate_model"]),
    "score": ("predictions", ["published_model"]),
    "judge": ("prediction_quality", ["predictions"]),
}


@dg.multi_asset(
    specs=[
        dg.AssetSpec(name, deps=deps, description=STEPS[step].__doc__, skippable=True)
        for step, (name, deps) in ASSETS.items()
    ],
    check_specs=[
        dg.AssetCheckSpec(
            "false_alarms", asset="candidate_model", description=STEPS["gate"].__doc__
        )
    ],
    partitions_def=DAYS,
    can_subset=True,
)
def daily_steps(
    context: dg.AssetExecutionContext,
) -> Iterator[dg.MaterializeResult | dg.AssetCheckResult]:
    selected = {key.to_user_string() for key in context.selected_asset_keys}
    names = [step for step, (name, _) in ASSETS.items() if name in selected]
    names += ["gate"] * bool(context.selected_asset_check_keys) + ["clean"] * ("publish" in names)
    failures = {}
    for step, outcome in run_day(settings, date.fromisoformat(context.partition_key), names):
        if isinstance(outcome, StepError):
            failures[step] = outcome
        elif step == "gate":
            yield dg.AssetCheckResult(
                passed=not outcome["held_back"],
                severity=dg.AssetCheckSeverity.WARN,
                description=outcome["held_back"],
                metadata=outcome,
            )
        elif step in ASSETS and not outcome.get("held_back"):
            yield dg.MaterializeResult(asset_key=ASSETS[step][0], metadata=outcome)
    if failures:
        message = "\n".join(f"{step}: {error}" for step, error in failures.items())
        code = next(iter(failures.values())).exit_code
        raise dg.Failure(message, {"exit_code": code}, allow_retries=False)


job = dg.define_asset_job("streamclf_daily")
defs = dg.Definitions(
    assets=[daily_steps],
    jobs=[job],
    schedules=[dg.build_schedule_from_partitioned_job(job, hour_of_day=6)],
)
