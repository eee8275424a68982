"""Kernels run whatever the state of numba's cache. Root can write anywhere, so files block it."""

import os
import subprocess
import sys
from zipfile import ZipFile

import pytest

KERNELS = """
import numba
from streamclf.compiling import kernel

ours = kernel(lambda x: x + 1)
theirs = numba.vectorize(cache=True)(lambda x: x * 2)  # as pynndescent declares some
"""
USE = "import kernels as k; print(k.ours(1), k.theirs(2), len(k.ours.stats.cache_hits))"
# What a read-only file system, or a full one, answers to each write under the test's folder.
REFUSING = """
import errno, os, sys
def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith(os.getcwd()) and {}:
        raise OSError(errno.{code}, os.strerror(errno.{code}))
sys.addaudithook(refuse)
"""
READ_ONLY = REFUSING.format("arguments[2] & (os.O_WRONLY | os.O_RDWR)", code="EROFS")
FULL = REFUSING.format("'.tmp.' in arguments[0]", code="ENOSPC")


@pytest.fixture
def use(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()

    def run(cache, fault="", code=USE):
        places = {"HOME": "home", "XDG_CACHE_HOME": "home", "NUMBA_CACHE_DIR": cache}
        variables = {name: place and str(tmp_path / place) for name, place in places.items()}
        done = subprocess.run(
            [sys.executable, "-c", fault + code],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split(), done.stderr.count("Set NUMBA_CACHE_DIR to a writable folder")

    return run


@pytest.mark.parametrize(("cache", "fault"), [("", ""), ("cache", FULL)], ids=["none", "full"])
def test_without_a_cache_kernels_run_and_warn_once(use, cache, fault):
    assert use(cache, fault) == (["2", "4", "0"], 1)


def test_a_warm_cache_is_used_when_it_is_read_only(use):
    assert use("cache") == (["2", "4", "0"], 0)
    assert use("cache", READ_ONLY) == (["2", "4", "1"], 0)


NATIVE = """
import sys
import numpy as np
from streamclf.native.function import native

def step():
    return {}

@native
def total(values, scale):
    return int(values[0, 1] * scale) + len(values) + step()
"""
USE_NATIVE = """
import kernels as k
print(k.total(k.np.arange(12).reshape(3, 4)[:, ::2], 2.5), 'numba' in k.sys.modules)
"""


def test_object_code_is_kept_until_it_is_damaged_or_its_source_changes(use, tmp_path):
    (tmp_path / "kernels.py").write_text(NATIVE.format(0))
    assert use("", code=USE_NATIVE) == (["8", "True"], 1)
    assert use("cache", code=USE_NATIVE) == (["8", "True"], 0)
    assert use("cache", READ_ONLY, USE_NATIVE) == (["8", "False"], 0)
    [kept] = (tmp_path / "cache").rglob("*.o")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert use("cache", code=USE_NATIVE) == (["8", "True"], 0)
    (tmp_path / "kernels.py").write_text(NATIVE.format(10))
    assert use("cache", code=USE_NATIVE) == (["18", "True"], 0)


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code_for_the_new(use, tmp_path):
    (tmp_path / "kernels.py").write_text(NATIVE.format("STEP") + "from constants import STEP")
    (tmp_path / "constants.py").write_text("STEP = 0")
    upgrade = f"import kernels; open('kernels.py', 'w').write({NATIVE.format(20)!r})"
    assert use("cache", code=USE_NATIVE)[0] == ["8", "True"]
    (tmp_path / "constants.py").write_text("STEP = 10")
    assert use("cache", upgrade, USE_NATIVE)[0] == ["18", "True"]
    assert use("cache", code=USE_NATIVE)[0] == ["28", "True"]


def test_a_kernel_runs_from_a_zip(use, tmp_path):
    with ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.writestr("kernels.py", NATIVE.format(0))
    assert use("cache", "import sys; sys.path[0] = 'code.zip'", USE_NATIVE) == (["8", "True"], 0)


def test_numbas_switches_for_debugging_leave_a_kernel_working(use, tmp_path, monkeypatch):
    (tmp_path / "kernels.py").write_text(NATIVE.format(0))
    for name, value in {"DISABLE_JIT": "1", "BOUNDSCHECK": "1", "OPT": "0"}.items():
        monkeypatch.setenv(f"NUMBA_{name}", value)
    then = "import numba; print(numba.config.BOUNDSCHECK)"
    assert use("cache", code=USE_NATIVE + then) == (["8", "True", "1"], 0)
