"""Any two builds differ, and only a cluster is asked for its own."""

import pickle
import runpy
import shutil

import pytest

from streamclf import DataError, version
from streamclf.runtime import tasks


def test_every_change_to_the_source_is_another_build(tmp_path):
    def build_of(name, files):
        (root := tmp_path / name).mkdir()
        for path, text in files.items():
            (root / path).parent.mkdir(exist_ok=True)
            (root / path).write_text(text)
        return runpy.run_path(shutil.copy(version.__file__, root))["build"]()

    first = build_of("first", {"a/b.py": "x = 1"})
    assert first == build_of("elsewhere", {"a/b.py": "x = 1", "__pycache__/b.pyc": ""})
    assert first != build_of("edited", {"a/b.py": "x = 2"})
    assert first != build_of("moved", {"c/b.py": "x = 1"})


def test_a_task_checks_the_build_only_after_it_has_travelled(monkeypatch):
    work = tasks.SharedFunction.of("Summing", abs, 1)
    sent = pickle.dumps(work)
    monkeypatch.setattr(tasks, "build", lambda: "0.2.0+other")
    work.check_versions()
    with pytest.raises(DataError, match=r"worker has streamclf 0\.2\.0\+other"):
        pickle.loads(sent).check_versions()  # noqa: S301
