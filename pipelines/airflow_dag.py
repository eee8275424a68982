"""The daily job as an Airflow 3 DAG: a task for each step, with its result in XCom."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, chain, get_current_context, task
from airflow.sdk.exceptions import AirflowFailException

if __package__:
    from .settings import Settings
    from .steps import STEPS, TRAINING, Result, StepError
else:  # loaded as a file, with pipelines/ on the path
    from pipelines.settings import Settings
    from pipelines.steps import STEPS, TRAINING, Result, StepError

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


@task
def all_steps_succeeded() -> None:
    """Airflow gives a run the state of its last tasks, so this one depends on every step."""


with DAG(
    "streamclf_daily",
    schedule="0 6 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
) as dag:
    rules = {name: "all_success" if name in TRAINING else "all_done" for name in STEPS}
    tasks = [run_step.override(task_id=name, trigger_rule=rules[name])(name) for name in STEPS]
    chain(*tasks)
    chain(tasks, all_steps_succeeded())
