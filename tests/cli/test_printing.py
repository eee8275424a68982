"""A standard output that takes nothing."""

import os
import subprocess
import sys

import pytest

from tests.sources.reading import write


def inspect(folder, stdout, *options):
    data = write(folder / "a.parquet", {"x": [1, 2]})
    command = [sys.executable, "-m", "streamclf", "inspect", data, *options]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_reader_that_has_left_is_no_failure(tmp_path, options):
    reading, writing = os.pipe()
    os.close(reading)
    done = inspect(tmp_path, writing, *options)
    os.close(writing)
    assert (done.returncode, "Error" in done.stderr) == (0, False)


def test_a_full_disk_is_named(tmp_path):
    with open("/dev/full", "w") as full:
        done = inspect(tmp_path, full, "--json")
    assert done.returncode == 3
    assert "cannot be printed: No space left" in done.stderr
