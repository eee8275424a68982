"""A cluster that requires TLS, and everything on an object store."""

import fnmatch
import json

import pytest

from tests.faults.outcomes import assert_as_undisturbed
from tests.faults.rig import Rig, wait_until
from tests.stores.s3 import SECRET, running_s3

TLS = "DASK_DISTRIBUTED__COMM__TLS__"


def tls_settings(folder):
    """Dask's settings for a new self-signed certificate."""
    from distributed import Security

    security = Security.temporary()
    (folder / "cert.pem").write_text(security.tls_client_cert)
    (folder / "key.pem").write_text(security.tls_client_key)
    settings = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    settings[f"{TLS}CA_FILE"] = str(folder / "cert.pem")
    for role in ("CLIENT", "SCHEDULER", "WORKER"):
        settings[f"{TLS}{role}__CERT"] = str(folder / "cert.pem")
        settings[f"{TLS}{role}__KEY"] = str(folder / "key.pem")
    return settings


@pytest.fixture(scope="module")
def s3(lake):
    with running_s3() as server:
        server.bucket = server.new_bucket()
        server.fs.put(str(lake.data), f"{server.bucket}/data", recursive=True)
        yield server


@pytest.fixture(scope="module")
def secure(tmp_path_factory, s3):
    folder = tmp_path_factory.mktemp("secure")
    rig = Rig(folder, **tls_settings(folder))
    rig.address = rig.scheduler("--protocol", "tls").address
    rig.worker(rig)
    yield rig
    rig.close()


def test_s3_from_a_cluster_that_requires_tls(lake, secure, s3):
    assert secure.address.startswith("tls://")
    data, model, out, report = (f"{s3.bucket}/{name}" for name in ("data", "m", "out", "r.json"))
    secure.streamclf(*lake.fit(model, data), DASK_SCHEDULER_ADDRESS=secure.address).result()
    assert_as_undisturbed(lake, "fit", model)
    arguments = [*lake.predict(out, data, model), "--report", report]
    result = secure.streamclf(*arguments, "--scheduler", secure.address).result()
    assert_as_undisturbed(lake, "predict", out, s3.fs)
    assert (secure.folder / "started-predicting").exists()
    assert json.loads(s3.fs.cat_file(report)) == result
    written = [*s3.fs.cat(s3.fs.find(s3.bucket)).values()]
    written += [log.read_bytes() for log in secure.folder.glob("*.err")]
    assert not any(SECRET.encode() in text for text in written)


def test_missing_or_foreign_certificates_are_usage_errors(lake, secure, rig, out, tmp_path):
    arguments = [*lake.predict(out), "--scheduler", secure.address]
    jobs = [rig.streamclf(*arguments), rig.streamclf(*arguments, **tls_settings(tmp_path))]
    for job in jobs:
        assert "distributed.comm.tls" in job.failure(2)


def test_local_processes_work_where_tls_is_required(lake, secure, out):
    secure.streamclf(*lake.predict(out), "--scheduler", "processes", "--workers", 1).result()
    assert_as_undisturbed(lake, "predict", out)


def test_a_job_on_s3_resumes_after_a_kill_and_after_an_outage(lake, rig, s3):
    out = f"{s3.bucket}/resumed"
    arguments = [*lake.predict(out, f"{s3.bucket}/data"), "--workers", 1]

    def wait_for_uploads(count):
        """A part is still being uploaded when the next task begins."""
        wait_until(lambda: len(fnmatch.filter(s3.keys(out), "*/[0-9].json")) == count, "uploads")

    job = rig.held("predict", *arguments)
    wait_for_uploads(3)
    job.kill()
    job = rig.held("predict", *arguments, after=1, STREAMCLF_RETRY_SECONDS="0.3")
    wait_for_uploads(4)
    s3.fault = lambda method, path: (500, "InternalError")
    rig.release()
    try:
        assert "when the store is back" in job.failure(75)
    finally:
        s3.fault = None
    assert [key for key in s3.keys(out) if not key.startswith(".streamclf/")] == []
    assert rig.streamclf(*arguments).result()["parts_resumed"] == 4
    assert_as_undisturbed(lake, "predict", out, s3.fs)
    assert not [key for key in s3.keys(s3.bucket) if "/." in f"/{key}"]
