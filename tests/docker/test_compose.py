"""The compose file's services as plain processes: its own commands, with names mapped to here."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest
import yaml
from distributed import Client

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]
DOCKERFILE = (ROOT / "docker" / "Dockerfile").read_text()
# .ci/schedulers points this at an environment that the image's install script made.
PROGRAMS = Path(os.environ.get("STREAMCLF_PYTHON", sys.executable)).parent


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class Container:
    """One instance of a service, with an HTTP port of its own as it would have in a container."""

    def __init__(self, name, shared):
        self.service, self.shared, self.http_port = SERVICES[name], shared, free_port()
        variables = self.service.get("environment", {})
        self.env = os.environ | {key: self.local(value) for key, value in variables.items()}
        self.env["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"

    def local(self, text):
        text = re.sub(r"(?<=--host )scheduler|(?<=//)scheduler", "127.0.0.1", text)
        text = text.replace("--interface eth0", "--host 127.0.0.1")
        text = re.sub(r"\b8786\b", str(self.shared["port"]), text)
        text = re.sub(r"\b(8787|8790)\b", str(self.http_port), text)
        return re.sub(r"(?<= )/data\b", lambda _: shlex.quote(str(self.shared["volume"])), text)

    def start(self, stack):
        command = shlex.split(self.local(self.service["command"]))
        self.process = subprocess.Popen(command, cwd=ROOT, env=self.env, start_new_session=True)
        stack.callback(self.stop)
        return self

    def stop(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def is_healthy(self):
        command = [self.local(word) for word in self.service["healthcheck"]["test"][1:]]
        return not subprocess.run(command, cwd=ROOT, env=self.env, capture_output=True).returncode

    def wait_until_healthy(self):
        deadline = time.monotonic() + 90
        while not self.is_healthy():
            assert self.process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.3)

    def listening_hosts(self):
        leader = psutil.Process(self.process.pid)
        sockets = [s for p in [leader, *leader.children(True)] for s in p.net_connections()]
        return {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN}


def test_the_demo_runs_on_the_services(tmp_path):
    shared = {"port": free_port(), "volume": tmp_path}
    with ExitStack() as stack:
        scheduler = Container("scheduler", shared)
        assert not scheduler.is_healthy()
        scheduler.start(stack).wait_until_healthy()
        count = SERVICES["worker"]["scale"]
        workers = [Container("worker", shared).start(stack) for _ in range(count)]
        for worker in workers:
            worker.wait_until_healthy()
        for container in [scheduler, *workers]:
            assert container.listening_hosts() == {"127.0.0.1"}
        with Client(f"127.0.0.1:{shared['port']}", set_as_default=False) as client:
            assert Container("demo", shared).start(stack).process.wait(300) == 0
            executed = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert len(executed) == count
        assert sum(executed.values()) > 0
    december = pq.read_metadata(tmp_path / "flights" / "month=12" / "part-0.parquet").num_rows
    assert len(pq.read_table(tmp_path / "predictions")) == december


def test_ports_are_published_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


@pytest.mark.parametrize("name", SERVICES)
def test_the_build_context_holds_what_the_image_copies(name):
    """`docker-compose config` does not look at files."""
    build = SERVICES[name]["build"]
    context = ROOT / "docker" / build["context"]
    assert (context / build["dockerfile"]).read_text() == DOCKERFILE
    copies = re.findall(r"^COPY (?!--from)(.+) \S+$", DOCKERFILE, re.MULTILINE)
    sources = " ".join(copies).split()
    admitted = re.findall(r"!(.+)", (ROOT / "docker" / "Dockerfile.dockerignore").read_text())
    assert sources
    for source in sources:
        assert (context / source).exists()
        assert source.split("/")[0] in admitted


def test_the_user_is_a_number_and_not_root():
    assert int(re.findall(r"^USER ([^:\n]+)", DOCKERFILE, re.MULTILINE)[-1]) > 0
