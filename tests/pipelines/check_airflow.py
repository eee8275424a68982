"""Run by .ci/schedulers, in Airflow's own environment."""

import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run(lake, monkeypatch):
    """Runs the DAG for a day; returns the run's state, each task's state and tries, and XCom."""
    settings = {
        "AIRFLOW_HOME": lake.root / "airflow",
        "AIRFLOW__CORE__DAGS_FOLDER": ROOT / "pipelines" / "airflow_dag.py",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
        "PYTHONPATH": ROOT,
        "DO_NOT_TRACK": "1",
        "SCARF_ANALYTICS": "false",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True)

    from airflow.models.xcom import XComModel
    from airflow.utils.session import create_session

    from pipelines.airflow_dag import dag

    def run(day):
        finished = dag.test(logical_date=datetime(2026, 3, day, 6, tzinfo=UTC))
        tasks = {t.task_id: (t.state, t.try_number) for t in finished.get_task_instances()}
        with create_session() as session:
            rows = session.query(XComModel).filter_by(run_id=finished.run_id)
            xcom = {(row.task_id, row.key): row.value for row in rows}
        return finished.state, tasks, xcom

    return run


def test_a_retry_a_backfill_and_a_failing_gate(lake, run):
    lake.fault.write_text("fit")
    state, tasks, xcom = run(5)
    assert (state, tasks["train"], lake.latest()) == ("success", ("success", 2), 5)
    assert xcom["train", "return_value"]["rows"] == 2 * lake.ROWS
    assert xcom["gate", "return_value"]["false_alarm_low"] <= 0.05
    assert lake.scored_ids(5) == lake.ids(5)

    state, _, xcom = run(4)
    assert (state, xcom["train", "return_value"]["rows"]) == ("success", lake.ROWS)
    assert (lake.latest(), lake.scored_ids(4)) == (5, lake.ids(4))

    before = lake.published_bytes()
    lake.write(6, drift=1)
    state, tasks, xcom = run(7)
    assert (state, tasks["gate"]) == ("failed", ("failed", 1))
    assert tasks["publish"][0] == tasks["score"][0] == "upstream_failed"
    assert xcom["gate", "failed_result"]["false_alarm_low"] > 0.05
    assert (lake.published_bytes(), lake.scored_ids(7)) == (before, [])
