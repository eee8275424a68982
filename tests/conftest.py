import json
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from tests.clusters import running_cluster

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out.splitlines()[-1])


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, in `tmp_path`, and checks its exit code.

    A fit that names no model gets least squares, which is quick and exact.
    """
    from streamclf.cli.app import app

    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        if arguments[0] == "fit" and not any(str(item).startswith("--model") for item in arguments):
            arguments = (*arguments, "--model", "least-squares")
        ran = CliRunner().invoke(app, [str(item) for item in arguments], catch_exceptions=False)
        assert ran.exit_code == code, ran.output
        return Outcome(ran.exit_code, ran.stdout, ran.stderr)

    return run


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """The address of a scheduler with two single-thread workers."""
    with running_cluster(tmp_path_factory.mktemp("cluster")) as address:
        yield address


@pytest.fixture(scope="session")
def flights(tmp_path_factory):
    """The NYC flights of 2013 as hive Parquet, a folder a month."""
    from pipelines.flights import write_flights

    folder = tmp_path_factory.mktemp("data") / "flights"
    write_flights(folder)
    return folder
