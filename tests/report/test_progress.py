import pytest

from streamclf.report import progress


@pytest.fixture
def log(monkeypatch, capsys):
    """Runs stages of (seconds, amount) steps on a made-up clock, and returns the lines printed."""
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])

    def run(stages, unit="rows"):
        job = progress.TerminalProgress()
        for steps in stages:
            with job.stage("Work", sum(amount for _, amount in steps), unit) as advance:
                for seconds, amount in steps:
                    now[0] += seconds
                    advance(amount)
        return capsys.readouterr().err.splitlines()

    return run


def test_a_steady_pass_says_how_long_it_has_left(log):
    assert log([[(1, 50)] * 100])[0] == (
        "Work: 10% of 5,000 rows, 50 rows/s, about 0:01:30 left in this pass"
    )


@pytest.mark.parametrize(
    ("steps", "unit"), [([(1, 1)] * 100, "tasks"), ([(30, 1)] + [(0.2, 1)] * 99, "rows")]
)
def test_tasks_and_an_uneven_pass_get_no_estimate(log, steps, unit):
    lines = log([steps], unit)
    assert lines
    assert not any("left" in line for line in lines)


def test_a_log_gets_few_lines_however_many_stages_there_are(log):
    assert log([[(0.125, 1)]] * 70) == []
    assert len(log([[(0.125, 1)]] * 700)) == 5
