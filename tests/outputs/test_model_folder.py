import json
import pickle
import tracemalloc

import numpy as np
import pytest

from streamclf.errors import DataError, TransientError, UsageError
from streamclf.models.parts import MemoryPart
from streamclf.outputs import manifest
from streamclf.outputs.manifest import open_model
from streamclf.outputs.model_folder import work_store
from tests.outputs.outputs import model_output, save_model, save_numbers, snapshot

ARRAYS = {
    "matrix": np.arange(6.0).reshape(2, 3),
    "by_column": np.asfortranarray(np.arange(6, dtype=np.float32).reshape(2, 3)),
    "strided": np.arange(10)[::3],
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 4)),
    "flags": np.array([True, False]),
    "../text": np.array(["é", "ab"]),
}


def interrupt_after_saving(folder, error, job="job", **options):
    output = model_output(folder, job, **options).__enter__()
    output.store.save("first", {"x": np.arange(4)})
    output.__exit__(type(error), error, None)


def rewrite_manifest(folder, change):
    body = json.loads((folder / "manifest.json").read_text())
    del body["checksum"]
    change(body)
    body["checksum"] = manifest._checksum(body)
    (folder / "manifest.json").write_text(json.dumps(body))


def test_arrays_come_back_equal_writable_and_readable_by_numpy(tmp_path):
    with model_output(tmp_path / "m") as output:
        saved = output.commit({"b": np.int64(1), "a": ("é",)}, {"p": MemoryPart(ARRAYS)})
    model = open_model(tmp_path / "m")
    assert model == saved
    assert list(model.description.items()) == [("b", 1), ("a", ["é"])]
    part = pickle.loads(pickle.dumps(model.parts["p"]))  # noqa: S301
    for name, array in part.load().items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)
        assert (array.flags.writeable, array.flags.aligned) == (True, True)
        stored = np.load(tmp_path / "m/arrays" / part.arrays[name].name, allow_pickle=False)
        np.testing.assert_array_equal(stored, ARRAYS[name], strict=True)
    assert sorted(path.name for path in (tmp_path / "m").iterdir()) == ["arrays", "manifest.json"]


def test_saving_and_copying_hold_no_copy_and_loading_one(tmp_path, monkeypatch):
    monkeypatch.setattr("streamclf.stores.file_operations.BLOCK_BYTES", 1 << 20)
    array = np.ones(2_000_000)
    tracemalloc.start()
    part = work_store(tmp_path / "work").save("p", {"x": array})
    with model_output(tmp_path / "m") as output:
        model = output.commit({}, {"p": part})
    writing = tracemalloc.get_traced_memory()[1]
    loaded = model.parts["p"].load()["x"]
    loading = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert writing < 0.3 * array.nbytes
    assert loading < 1.2 * array.nbytes
    assert loaded.sum() == len(array)


def test_a_flipped_bit_is_found_on_load_and_on_copy_and_mended_by_the_same_job(tmp_path):
    model = save_model(tmp_path / "m")
    (file,) = (tmp_path / "m/arrays").iterdir()
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(DataError, match=f"{file.name} is damaged: its checksum"):
        open_model(tmp_path / "m").parts["linear"].load()
    with pytest.raises(DataError, match="checksum"), model_output(tmp_path / "copy") as output:
        output.commit({}, model.parts)
    assert not (tmp_path / "copy").exists()
    assert save_model(tmp_path / "m").parts["linear"].load()["theta"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("pattern", "harm", "message"),
    [
        ("arrays/*", lambda data: None, "is missing"),
        ("arrays/*", lambda data: data[:-8], "144 bytes where 152"),
        ("manifest.json", lambda data: None, "has no manifest.json"),
        ("manifest.json", lambda data: data[:50], "not valid JSON"),
        ("manifest.json", lambda data: data.replace(b": 1.0", b": 2.0"), "checksum"),
        ("manifest.json", lambda data: b"[]", "another program's"),
        ("manifest.json", lambda data: data.replace(b'version": 3', b'version": 4'), "Upgrade"),
    ],
)
def test_damage_is_refused_on_opening(tmp_path, pattern, harm, message):
    save_model(tmp_path / "m")
    (file,) = (tmp_path / "m").glob(pattern)
    data = harm(file.read_bytes())
    file.unlink() if data is None else file.write_bytes(data)
    with pytest.raises(DataError, match=message):
        open_model(tmp_path / "m")


def test_what_is_no_model_is_named(tmp_path):
    (tmp_path / "file").touch()
    interrupt_after_saving(tmp_path / "half", KeyboardInterrupt())
    for name, why in {
        "none": "does not exist",
        "file": "is a file",
        "half": "not finished",
    }.items():
        with pytest.raises(DataError, match=why):
            open_model(tmp_path / name)


def test_a_manifest_cannot_point_outside_its_folder(tmp_path):
    save_model(tmp_path / "m")
    rewrite_manifest(tmp_path / "m", lambda b: b["parts"]["linear"]["theta"].update(sha256="../x"))
    with pytest.raises(DataError, match="does not list"):
        open_model(tmp_path / "m")


def test_who_may_replace_a_model(tmp_path):
    folder = tmp_path / "m"
    first = save_model(folder)
    assert save_model(folder, 2.0) == first
    for job, replaces in (("other", None), (None, None), ("other", "0" * 64)):
        with pytest.raises(UsageError, match="--overwrite"):
            save_model(folder, 2.0, job, replaces=replaces)
    assert save_model(folder, 3.0, "update", replaces=first.checksum).description == {"value": 3}
    assert save_model(folder, 4.0, "update", overwrite=True).description == {"value": 4}
    assert len(list((folder / "arrays").iterdir())) == 1


def test_a_job_without_identity_never_matches_or_resumes(tmp_path):
    interrupt_after_saving(tmp_path / "m", KeyboardInterrupt(), job=None)
    assert snapshot(tmp_path) == {}
    save_model(tmp_path / "m", job=None)
    with pytest.raises(UsageError, match="--overwrite"):
        save_model(tmp_path / "m", job=None)


def test_parts_of_the_replaced_model_stay_in_place(tmp_path):
    old = save_model(tmp_path / "m")
    (file,) = (tmp_path / "m/arrays").iterdir()
    inode = file.stat().st_ino
    with model_output(tmp_path / "m", "decide", replaces=old.checksum) as output:
        output.commit({"rule": "new"}, old.parts)
    assert file.stat().st_ino == inode


@pytest.mark.parametrize("name", ["notes.txt", "arrays/mine.npy", "manifest.json", "sub/x"])
def test_foreign_files_are_never_replaced(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    before = snapshot(tmp_path)
    with pytest.raises(UsageError, match="did not write"):
        save_model(tmp_path, overwrite=True)
    assert snapshot(tmp_path) == before


def test_models_and_predictions_never_replace_each_other(tmp_path):
    save_model(tmp_path / "m")
    save_numbers(tmp_path / "p")
    with pytest.raises(UsageError, match="holds predictions"):
        save_model(tmp_path / "p", overwrite=True)
    with pytest.raises(UsageError, match="holds a model"):
        save_numbers(tmp_path / "m", overwrite=True)
    for save, nested in ((save_numbers, "m/p"), (save_model, "p/m")):
        with pytest.raises(UsageError, match="would lie in"):
            save(tmp_path / nested)


def test_a_refusal_leaves_no_trace(tmp_path):
    save_model(tmp_path / "m")
    before = snapshot(tmp_path)
    interrupt_after_saving(tmp_path / "m", DataError(), "other", overwrite=True)
    interrupt_after_saving(tmp_path / "new/deep/m", UsageError())
    with pytest.raises(DataError, match="NaN"):
        save_model(tmp_path / "m", float("nan"), overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("error", [KeyboardInterrupt(), TransientError()], ids=repr)
def test_only_the_same_job_finds_saved_parts(tmp_path, error):
    old = save_model(tmp_path / "m", job="old")
    for job, resumes in (("job", True), ("other", False)):
        interrupt_after_saving(tmp_path / "m", error, overwrite=True)
        assert open_model(tmp_path / "m") == old
        with model_output(tmp_path / "m", job, overwrite=True) as output:
            assert output.store.find("second") is None
            found = output.store.find("first")
            assert (found and found.load()["x"].tolist()) == ([0, 1, 2, 3] if resumes else None)


def test_a_damaged_saved_part_is_built_again(tmp_path):
    interrupt_after_saving(tmp_path / "m", KeyboardInterrupt())
    (file,) = (tmp_path / "m/arrays").iterdir()
    file.write_bytes(file.read_bytes()[:-1] + b"\7")
    with model_output(tmp_path / "m") as output:
        assert output.store.find("first") is None


def test_a_task_that_outlives_its_job_writes_nothing(tmp_path):
    with model_output(tmp_path / "m") as output:
        pass
    with pytest.raises(DataError, match="every worker mounts"):
        output.store.save("late", {"x": np.ones(2)})
    assert snapshot(tmp_path) == {}
