"""Run by .ci/schedulers, in Dagster's own environment."""

import pytest


@pytest.fixture
def run(lake, monkeypatch):
    monkeypatch.setenv("DAGSTER_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    import dagster as dg

    from pipelines.dagster_assets import defs

    dg.Definitions.validate_loadable(defs)
    job = defs.resolve_job_def("streamclf_daily")
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield lambda day: job.execute_in_process(
            partition_key=str(lake.day(day)), instance=instance, raise_on_error=False
        )


def made(result):
    events = result.get_asset_materialization_events()
    return {event.asset_key.to_user_string(): event.materialization.metadata for event in events}


def test_a_retry_swapped_labels_and_a_failed_step(lake, run):
    lake.fault.write_text("fit")
    result = run(4)
    assert (result.success, lake.fault.exists(), lake.latest()) == (True, False, 4)
    assert made(result)["trained_model"]["rows"].value == lake.ROWS
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True]
    assert lake.scored_ids(4) == lake.ids(4)

    before = lake.published_bytes()
    lake.write(4, label=lambda late: not late)
    result = run(5)
    (check,) = result.get_asset_check_evaluations()
    assert (result.success, check.passed, "in doubt" in check.description) == (True, False, True)
    assert "published_model" not in made(result)
    assert (lake.published_bytes(), lake.scored_ids(5)) == (before, lake.ids(5))

    # Day 6 is missed, and the job recovers.
    assert (run(7).success, lake.latest(), lake.scored_ids(6)) == (True, 7, lake.ids(6))

    lake.write(5, delay=lambda value: f"{value} min")
    result = run(8)
    assert (result.success, [*made(result)]) == (False, ["predictions", "prediction_quality"])
    assert (lake.latest(), lake.scored_ids(8)) == (7, lake.ids(8))
