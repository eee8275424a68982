"""The daily job as an Airflow 3 DAG: a task for each step, with its result in XCom."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, chain, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

if __package__:
    from .settings import Settings
    from .steps import STEPS, Result, StepError
else:  # loaded as a file, with pipelines/ on the path
    from pipelines.settings import Settings
    from pipelines.steps import STEPS, Result, StepError

settings = Settings.load()


@task(retries=settings.retries, retry_delay=timedelta(seconds=settings.retry_seconds))
def run_step(name: str) -> Result:
    context = get_current_context()
    run = context["dag_run"]
    day = (run.logical_date or run.run_after).date()  # a run started by hand may have no date
    try:
        return STEPS[name](settings, day)
    except StepError as error:
        if error.is_passing:
            raise
        if error.result:
            context["ti"].xcom_push("failed_result", error.result)
        raise AirflowFailException(str(error)) from error  # fails with no retry


with DAG(
    "streamclf_daily",
    schedule="0 6 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
) as dag:
    chain(*(run_step.override(task_id=name)(name) for name in STEPS))
