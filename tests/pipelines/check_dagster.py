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


def metadata(result, asset):
    (materialization,) = result.asset_materializations_for_node(asset)
    return {key: entry.value for key, entry in materialization.metadata.items()}


def retries(result):
    return [event.step_key for event in result.all_events if event.is_step_up_for_retry]


def test_a_retry_a_backfill_and_a_failing_gate(lake, run):
    lake.fault.write_text("fit")
    result = run(5)
    assert (result.success, retries(result), lake.latest()) == (True, ["trained_model"], 5)
    assert metadata(result, "trained_model")["rows"] == 2 * lake.ROWS
    assert [check.passed for check in result.get_asset_check_evaluations()] == [True]
    assert lake.scored_ids(5) == lake.ids(5)

    result = run(4)
    assert (result.success, metadata(result, "trained_model")["rows"]) == (True, lake.ROWS)
    assert (lake.latest(), lake.scored_ids(4)) == (5, lake.ids(4))

    before = lake.published_bytes()
    lake.write(6, drift=1)
    result = run(7)
    (check,) = result.get_asset_check_evaluations()
    assert (result.success, check.passed, retries(result)) == (False, False, [])
    assert check.metadata["false_alarm_low"].value > 0.05
    assert (lake.published_bytes(), lake.scored_ids(7)) == (before, [])

    lake.write(6)
    assert (run(7).success, lake.latest(), lake.scored_ids(7)) == (True, 7, lake.ids(7))

    lake.write(5, delay=lambda value: f"{value} min")
    result = run(8)
    assert (result.success, retries(result), lake.latest()) == (False, [], 7)
