"""A model knows its rows wherever they are written, and holds none of them."""

import copy
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import streamclf as s
from streamclf import DataError, UsageError
from streamclf.summaries.quantiles import Quantiles

pytestmark = pytest.mark.filterwarnings("ignore")


def draw(seed, rows=400, values=None):
    """With `values`, x has only that many, so rows truly repeat."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows) if values is None else rng.integers(0, values, rows) * 1.0
    word = rng.choice(["a", "b"], rows)
    return pa.table({"x": x, "word": word, "y": (word == "a") ^ (rng.random(rows) < 0.3)})


def write(path, *tables, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.concat_tables(tables), path, **options)
    return path


def fitted(folder, values=None):
    for seed in (0, 1):
        write(folder / "data" / f"{seed}.parquet", draw(seed, values=values))
    s.LDAClassifier().fit(folder / "data", "y").save(folder / "model")
    return s.load(folder / "model")


def stored_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*.*"))


@pytest.mark.parametrize(("values", "folder"), [(None, "data"), (None, "other"), (3, "data")])
def test_rewritten_rows_are_refused_among_new_ones(values, folder, tmp_path):
    model = fitted(tmp_path, values)
    (tmp_path / "data/0.parquet").unlink()
    mixed = pa.concat_tables([draw(0, values=values), draw(2, 2000, values)]).sort_by("x")
    mixed = mixed.set_column(0, "x", mixed["x"].cast(pa.float32()))
    path = write(tmp_path / folder / "compacted.parquet", mixed)
    with pytest.raises(DataError, match="count twice"):
        model.update(path.parent)
    with pytest.raises(DataError, match="in the fit"):
        model.decide(path, max_false_alarm=0.2)
    assert model.update(path, sync=True).result_.rows == 2400


def test_a_few_fitted_rows_void_a_guarantee_in_memory_too(tmp_path):
    mixed = pa.concat_tables([draw(1)[:20], draw(2)])
    with pytest.raises(DataError, match="in the fit"):
        fitted(tmp_path).decide(mixed, max_false_alarm=0.2)


def test_repeating_rows_that_were_rewritten_in_place_void_a_guarantee(tmp_path):
    model = fitted(tmp_path, 3)
    path = write(tmp_path / "data/0.parquet", draw(0, values=3)[:200], draw(2, 100, 3))
    with pytest.raises(DataError, match="in the fit"):
        model.decide(path, max_false_alarm=0.2)


def test_a_table_that_was_emptied_and_filled_again(tmp_path):
    write_deltalake(table := tmp_path / "table", draw(0))
    model = s.LDAClassifier().fit(table, "y")
    DeltaTable(table).delete()
    write_deltalake(table, pa.concat_tables([draw(1), draw(0)]), mode="append")
    with pytest.raises(DataError, match="count twice"):
        model.update(table)
    with pytest.raises(DataError, match="in the fit"):
        model.decide(table, max_false_alarm=0.2)


@pytest.mark.parametrize("values", [3, 300, 3000, 100_000])
def test_rows_that_repeat_by_chance_are_new(values, tmp_path):
    model = fitted(tmp_path, values)
    new = write(tmp_path / "data/2.parquet", draw(2, 2000, values))
    assert model.decide(new, max_false_alarm=0.2).result_.rows == 2000
    assert model.update(new).result_.rows == 2800


def test_rows_beside_their_original_count_again_only_on_request(tmp_path):
    model = fitted(tmp_path)
    again = write(tmp_path / "data/2.parquet", draw(0), draw(1))
    for data in (again, again.parent):
        with pytest.raises(DataError, match="allow_repeats=True"):
            model.update(data)
    assert model.update(again.parent, allow_repeats=True).result_.rows == 1600
    assert model.update(again.parent).result_.new_rows == 0


def test_a_model_knows_rows_that_were_in_memory(tmp_path):
    s.LDAClassifier().fit(draw(0), "y").partial_fit(draw(1), "y").save(tmp_path / "model")
    model = s.load(tmp_path / "model")
    for seed in (0, 1):
        path = write(tmp_path / "a.parquet", mixed := draw(seed)[1:], draw(2, 20))
        for data in (mixed, path):
            with pytest.raises(DataError, match="in the fit"):
                model.decide(data, max_false_alarm=0.2)
            assert model.evaluate(data).training_rows == 399
        with pytest.raises(DataError, match="count twice"):
            model.update(path)
    assert model.evaluate(draw(2)).training_rows == 0
    assert model.partial_fit(draw(0), "y").result_.rows == 1200


def test_alike_rows_that_may_have_moved_are_refused(tmp_path):
    model = fitted(tmp_path, 3)
    path = write(tmp_path / "new/a.parquet", draw(0, values=3), draw(1, values=3), draw(2, 99, 3))
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(DataError, match="count twice"):
        model.update(path)
    with pytest.raises(DataError, match="fewer than"):
        model.decide(path, max_false_alarm=0.2)
    model.decide(write(tmp_path / "few/a.parquet", draw(3, 700, 3)), max_false_alarm=0.2)


def test_rows_are_known_in_other_types(tmp_path):
    times = pa.array(np.random.default_rng(0).integers(0, 10**15, 400), pa.timestamp("us"))
    own = {"at": times, "code": pa.array(np.arange(400) % 5), "flag": draw(1)["y"]}
    table = pa.table(dict(zip(draw(0).column_names, draw(0).columns, strict=True)) | own)
    model = s.LDAClassifier(categorical="code,flag").fit(write(tmp_path / "a/0", table), "y")
    types = [*table.schema.types[:3], pa.timestamp("ms"), pa.string(), pa.string()]
    rewritten = table.cast(pa.schema(zip(table.column_names, types, strict=True)), safe=False)
    with pytest.raises(DataError, match="count twice"):
        model.update(write(tmp_path / "b/0", rewritten))


@pytest.mark.parametrize(("rows", "values"), [(400, None), (30_000, None), (400, 3)])
def test_rewritten_rows_are_counted_as_training_rows(rows, values, tmp_path):
    path = write(tmp_path / "data/0.parquet", draw(0, rows, values))
    model = s.LDAClassifier().fit(path, "y")
    path.unlink()
    path = write(tmp_path / "data/1.parquet", draw(1, 100, values), draw(0, rows, values))
    assert model.evaluate(path).training_rows == rows
    with pytest.warns(UserWarning, match="were in the fit"):
        model.decide(path, calibrate=True)


def test_the_same_features_with_new_labels_are_new_rows(tmp_path):
    model = s.LDAClassifier().fit(old := write(tmp_path / "day=1/a", draw(0)), "y")
    old.unlink()
    later = draw(0).set_column(2, "y", draw(1)["y"])
    for path in (write(tmp_path / "day=2/a", later), write(tmp_path / "b", later[:50], draw(2))):
        assert model.evaluate(path).training_rows == 0
        assert copy.deepcopy(model).update(path).result_.rows == 400 + pq.read_table(path).num_rows
    for path in (write(tmp_path / "day=3/a", draw(0)), write(tmp_path / "c", later, draw(0)[:99])):
        with pytest.raises(DataError, match="count twice"):
            model.update(path)


@pytest.mark.parametrize(
    "where",
    ["email != 'u77@x.org'", "x < 9 and lower(email) not in ['u77@x.org']", "id != 9900077"],
)
def test_a_filter_that_erases_a_value_does_not_store_it(where, tmp_path):
    def people(seed):
        table = draw(seed).append_column("email", [[f"u{n}@x.org" for n in range(400)]])
        return table.append_column("id", [9900000 + np.arange(400)])

    model = s.LDAClassifier(features="x").fit(write(tmp_path / "data/0", people(0)), "y")
    data = s.read(tmp_path / "data")
    model.update(data.where(where), sync=True).save(tmp_path / "model")
    assert not re.search(rb"u77@|9900077", stored_bytes(tmp_path / "model"))
    for seed, later in enumerate([data.where(where), data], 1):
        write(tmp_path / f"data/{seed}", people(seed))
        assert model.update(later).result_.rows == 399 * (seed + 1)
    assert model.evaluate(data).training_rows == 399 * 3


def test_an_edit_that_keeps_the_footer_and_the_time_is_seen(tmp_path):
    x = np.random.default_rng(0).normal(size=10_000)
    y, plain = (x > 0).astype(np.int32), {"compression": "none", "use_dictionary": False}
    path = write(tmp_path / "a.parquet", pa.table({"y": y, "x": x}), **plain)
    model, before = s.LDAClassifier().fit(path, "y"), path.stat()
    path.touch()
    assert model.update(path).result_.new_rows == 0
    y[0] ^= 1
    write(path, pa.table({"y": y, "x": x}), **plain)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(DataError, match="changed"):
        model.update(path)


def test_a_rule_is_dropped_only_on_request(cli, tmp_path):
    model = fitted(tmp_path).decide(draw(2), max_false_alarm=0.2)
    model.save(tmp_path / "strict")
    with pytest.raises(UsageError, match="drop_rule"):
        model.partial_fit(draw(3), "y")
    write(tmp_path / "data/3.parquet", draw(3))
    update = ("update", "strict", "data", "-o", "strict", "--json")
    assert "--drop-rule" in cli(*update, code=2).err
    assert cli(*update, "--drop-rule").json["rows"] == 1200


def test_costs_are_not_dropped_for_a_new_class():
    model = s.LDAClassifier().fit(x := np.arange(40.0)[:, None], [0, 1] * 20)
    model = model.decide(priors="uniform").partial_fit(x, [0, 1] * 20)
    with pytest.raises(UsageError, match="drop_rule"):
        model.partial_fit(x, [0, 2] * 20)


def test_summaries_of_text_are_small_and_hold_no_row(tmp_path):
    for day in range(4):
        table = draw(day).append_column("note", [[f"secret {day} {n}" for n in range(400)]])
        write(tmp_path / f"data/day={day}/a.parquet", table)
    model = s.NaiveBayesClassifier(text="note", exclude="day", keep_summaries=True)
    model.fit(tmp_path / "data", "y").save(tmp_path / "model")
    assert sum(part.nbytes for part in s.load(tmp_path / "model")._model.partitions.values()) < 3e5
    stored = stored_bytes(tmp_path / "model")
    assert b"secret" not in stored
    assert sum(value.tobytes() in stored for value in draw(0)["x"].to_numpy()) <= 4


def test_a_stored_model_loses_its_raw_rows_when_it_is_written(cli, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "stored/format-2/models/days", tmp_path / "model")
    assert b"sample_table" in stored_bytes(tmp_path / "model")
    cli("decide", "model", "--priors", "uniform", "-o", "model")
    assert b"sample_table" not in stored_bytes(tmp_path / "model")


def test_merged_quantiles_cut_the_rows_into_tenths():
    rng = np.random.default_rng(0)
    days = [
        np.column_stack([rng.normal(day % 3, size=300), rng.random(300) < 0.03])
        for day in range(40)
    ]
    merged = Quantiles.of(days[0], np.ones(300))
    for numbers in days[1:]:
        merged = merged.merge(Quantiles.of(numbers, np.ones(300)))
    deciles, rows = merged.deciles(), np.vstack(days)
    for column, (edges, weights) in enumerate(zip(deciles.edges, deciles.weights, strict=True)):
        counts = np.bincount(edges.searchsorted(rows[:, column]), minlength=10)
        np.testing.assert_allclose(weights / len(rows), counts / len(rows), atol=0.01)
    np.testing.assert_allclose(deciles.weights[0] / len(rows), 0.1, atol=0.01)


@pytest.mark.parametrize(
    "model",
    [
        s.KNNClassifier(exclude="day"),
        s.LDAClassifier(exclude="day", bins=4, keep_summaries=True),
        s.LeastSquaresClassifier(exclude="day", random_features=5, keep_summaries=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_nothing_of_the_forgotten_rows_is_stored(model, tmp_path):
    write(tmp_path / "data/day=1/a.parquet", draw(1))
    own = draw(0).set_column(0, "x", [np.full(400, 987654.125)])
    write(tmp_path / "data/day=0/a.parquet", own.set_column(1, "word", [["erased"] * 400]))
    model.fit(tmp_path / "data", "y").save(folder := tmp_path / "model")
    traces = (b"erased", b"987654.1", np.float64(987654.125).tobytes(), b"day=0")
    assert b"erased" in stored_bytes(folder)
    shutil.rmtree(tmp_path / "data/day=0")
    s.load(folder).update(tmp_path / "data", sync=True).save(folder, overwrite=True)
    assert [trace for trace in traces if trace in stored_bytes(folder)] == []


def test_no_centre_of_a_region_stays_on_forgotten_rows(tmp_path):
    rng = np.random.default_rng(0)
    for name, (rows, centre) in {"a": (900, 0), "b": (40, 50)}.items():
        x = rng.normal(centre, size=(rows, 2))
        write(tmp_path / "data" / name, pa.table({"x": list(x), "y": x[:, 0] > centre}))
    model = s.KNNClassifier(index="cells", partition_rows=300, standardize=False)
    model.fit(tmp_path / "data", "y")

    def farthest():
        (partition_set,) = model._model.predictor.partitions.sets
        return partition_set.regions.load()["centres"].max()

    assert farthest() > 40
    model.update(tmp_path / "data/a", sync=True)
    assert farthest() < 5


def test_a_corrected_day_breaks_ties_as_a_fresh_fit_does(tmp_path):
    for seed in (0, 1):
        write(tmp_path / f"{seed}.parquet", draw(seed, values=5))
    model = s.KNNClassifier(standardize=False).fit(tmp_path, "y")
    write(tmp_path / "0.parquet", draw(2, values=5))
    fresh, probe = s.KNNClassifier(standardize=False).fit(tmp_path, "y"), draw(3, 50, 5)
    synced = model.update(tmp_path, sync=True)
    np.testing.assert_array_equal(synced.predict_proba(probe), fresh.predict_proba(probe))


def test_a_sync_that_reads_nothing_keeps_the_baselines_of_drift(tmp_path):
    for day in range(3):
        table = draw(day, 1000).append_column("id", [[f"day {day}"] * 1000])
        table = table.append_column("w", [np.exp(table["x"].to_numpy())])
        write(tmp_path / f"day={day}/a.parquet", table)
    options, later = {"hash": "id", "hash_bits": 8, "exclude": "day"}, "day > 0"
    model = s.NaiveBayesClassifier(keep_summaries=True, **options).fit(tmp_path, "y", "w")
    data = s.read(tmp_path).where(later)
    assert model.update(data, sync=True).result_.files_read == 0
    ours, fresh = model._model, s.NaiveBayesClassifier(**options).fit(data, "y", "w")._model
    np.testing.assert_array_equal(ours.slot_usage.seen, fresh.slot_usage.seen)
    np.testing.assert_allclose(ours.slot_usage.cells, fresh.slot_usage.cells)
    for key in ("totals", "mean", "squares", "level_rows"):
        np.testing.assert_allclose(getattr(ours.unweighted, key), getattr(fresh.unweighted, key))
    x = np.concatenate([draw(day, 1000)["x"] for day in (1, 2)])
    counts = np.bincount(ours.deciles.edges[0].searchsorted(x), minlength=10)
    np.testing.assert_allclose(ours.unweighted.cells[0], counts, atol=25)
