"""The daily job as Dagster assets, partitioned by day, with the gate as a blocking check."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import dagster as dg

if __package__:
    from . import steps
    from .settings import Settings
else:  # loaded as a file, with pipelines/ on the path
    from pipelines import steps
    from pipelines.settings import Settings

settings = Settings.load()
DAYS = dg.DailyPartitionsDefinition("2026-01-01", end_offset=1)  # the offset takes in today


@contextmanager
def retry_or_fail() -> Iterator[None]:
    try:
        yield
    except steps.StepError as error:
        if error.is_passing:
            raise dg.RetryRequested(settings.retries, settings.retry_seconds) from error
        raise dg.Failure(str(error), {"exit_code": error.exit_code}, allow_retries=False) from error


def step_asset(name: str, step: str, after: dg.AssetsDefinition | None) -> dg.AssetsDefinition:
    run = steps.STEPS[step]

    @dg.asset(name=name, description=run.__doc__, partitions_def=DAYS, deps=after and [after])
    def materialize(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        with retry_or_fail():
            result = run(settings, date.fromisoformat(context.partition_key))
        return dg.MaterializeResult(metadata=result)

    return materialize


trained_model = step_asset("trained_model", "train", None)
candidate_model = step_asset("candidate_model", "limit", trained_model)
published_model = step_asset("published_model", "publish", candidate_model)
predictions = step_asset("predictions", "score", published_model)


@dg.asset_check(asset=candidate_model, blocking=True, description=steps.gate.__doc__)
def false_alarms(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
    day = date.fromisoformat(context.op_execution_context.partition_key)
    with retry_or_fail():
        try:
            return dg.AssetCheckResult(passed=True, metadata=steps.gate(settings, day))
        except steps.StepError as error:
            if error.exit_code != steps.GATE_FAILED:
                raise
            return dg.AssetCheckResult(passed=False, metadata=error.result, description=str(error))


job = dg.define_asset_job("streamclf_daily")
defs = dg.Definitions(
    assets=[trained_model, candidate_model, published_model, predictions],
    asset_checks=[false_alarms],
    jobs=[job],
    schedules=[dg.build_schedule_from_partitioned_job(job, hour_of_day=6)],
)
