import os
import resource
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest

from streamclf.errors import DataError, UsageError
from streamclf.outputs.single_file import check_writable, write_file
from streamclf.stores.file_operations import read_file
from tests.outputs.outputs import save_model, save_numbers, snapshot

NOBODY = 65534


@contextmanager
def unprivileged():
    """Permissions do not bind root."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_file_is_written_and_replaced(tmp_path):
    report = tmp_path / "new/report.json"
    check_writable(report)
    assert snapshot(tmp_path) == {}
    write_file(report, b"one")
    write_file(report, b"two")
    assert (read_file(report), os.listdir(report.parent)) == (b"two", ["report.json"])
    with pytest.raises(DataError, match=r"none: it does not exist\. Check the path"):
        read_file(tmp_path / "none")


def test_a_pipe_is_written_to():
    reading, writing = os.pipe()
    check_writable(f"/dev/fd/{writing}")
    write_file(f"/dev/fd/{writing}", b"result")
    assert os.read(reading, 99) == b"result"
    os.close(reading), os.close(writing)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("input", "would replace the input"),
        ("other.parquet", "holds Parquet data"),
        ("model", "is a folder"),
        ("model/manifest.json", "holds only a model"),
        ("scores/report.json", "holds only a model"),
        ("model/arrays/report.json", "holds only a model"),
        ("group/x/zarr.json", "Zarr's metadata"),
        ("coming/report.json", "holds only a model"),
        ("input/report.json", "is not a folder"),
    ],
)
def test_what_a_report_must_not_replace(tmp_path, name, message):
    (tmp_path / "input").touch()
    (tmp_path / "other.parquet").write_bytes(b"PAR1")
    save_model(tmp_path / "model")
    save_numbers(tmp_path / "scores")
    with pytest.raises((UsageError, DataError), match=message):
        check_writable(tmp_path / name, [str(tmp_path / "input")], [tmp_path / "coming"])


@pytest.mark.parametrize("write", [check_writable, save_model, save_numbers])
def test_a_read_only_folder_is_named(write):
    with tempfile.TemporaryDirectory() as folder:
        write(f"{folder}/warm")  # late imports need our own rights
        os.chmod(folder, 0o555)
        message = f"Cannot write {folder}/out: Permission denied. Check its permissions"
        with unprivileged(), pytest.raises(DataError, match=message):
            write(f"{folder}/out")


def test_a_full_disk_leaves_every_old_output(tmp_path):
    rows = np.random.default_rng(0).integers(2**62, size=1_000_000)
    writes = [
        lambda size: write_file(tmp_path / "report", bytes(8 * size)),
        lambda size: save_model(tmp_path / "model", size=size, overwrite=True),
        lambda size: save_numbers(tmp_path / "scores", [rows[:size]], overwrite=True),
    ]
    for write in writes:
        write(3)
        before = snapshot(tmp_path)
        with pytest.raises(DataError, match=r"Cannot write .*too large"), files_up_to(4 << 20):
            write(len(rows))
        assert snapshot(tmp_path) == before


def test_a_report_among_the_data_needs_a_name_that_readers_skip(tmp_path):
    for name in ("report.json", "page.html", "_report"):
        check_writable(tmp_path / name, [str(tmp_path)])
    for name in ("report.out", "x/c/0"):
        with pytest.raises(UsageError, match="lies among the input"):
            check_writable(tmp_path / name, [str(tmp_path)])


def test_a_report_is_no_folder_above_the_output(tmp_path):
    with pytest.raises(UsageError, match="is to be a folder"):
        check_writable(tmp_path / "run", outputs=[tmp_path / "run/scores"])
