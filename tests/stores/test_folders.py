import os

import pytest

from streamclf.errors import DataError
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location


def test_a_folder_is_made_though_another_job_removes_its_empty_parent(tmp_path, monkeypatch):
    mkdir, removals = os.mkdir, [tmp_path / "shared"] * 2

    def mkdir_after_a_removal(path, *arguments):
        if str(path).endswith("own") and removals:
            removals.pop().rmdir()
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", mkdir_after_a_removal)
    files.make_folder(Location.parse(tmp_path / "shared" / "own"))
    assert (tmp_path / "shared" / "own").is_dir()
    assert not removals


def test_a_file_in_the_way_of_a_folder_is_an_error(tmp_path):
    (tmp_path / "taken").touch()
    with pytest.raises(DataError, match="taken"):
        files.make_folder(Location.parse(tmp_path / "taken"))
