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


def test_a_retry_swapped_labels_and_a_failed_step(lake, run):
    lake.fault.write_text("fit")
    state, tasks, xcom = run(4)
    assert (state, tasks["train"], lake.latest()) == ("success", ("success", 2), 4)
    assert xcom["gate", "return_value"]["false_alarm_low"] <= 0.05
    assert lake.scored_ids(4) == lake.ids(4)

    before = lake.published_bytes()
    lake.write(4, label=lambda late: not late)
    state, _, xcom = run(5)
    assert (state, lake.published_bytes(), lake.scored_ids(5)) == ("success", before, lake.ids(5))
    assert "in doubt" in xcom["publish", "return_value"]["held_back"]

    # Day 6 is missed, and the job recovers.
    assert (run(7)[0], lake.latest(), lake.scored_ids(6)) == ("success", 7, lake.ids(6))

    lake.write(5, delay=lambda value: f"{value} min")
    state, tasks, _ = run(8)
    assert (state, tasks["train"], tasks["publish"][0]) == (
        "failed",
        ("failed", 1),
        "upstream_failed",
    )
    assert (tasks["score"][0], lake.scored_ids(8)) == ("success", lake.ids(8))
