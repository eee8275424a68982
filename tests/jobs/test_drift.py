from pathlib import Path

import dask
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from streamclf import LeastSquaresClassifier, NaiveBayesClassifier, load, read
from tests.jobs.judged import rows, written
from tests.tables import write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")


def awkward(count, seed):
    """Columns on which a naive test cries wolf."""
    random = np.random.default_rng(seed)
    return rows(
        count,
        seed,
        tail=random.lognormal(0, 2.5, count),
        rare=(random.random(count) < 0.002).astype(float),
        far=(1e6 + random.normal(size=count)).astype(np.float32),
        gappy=np.where(random.random(count) < 0.3, np.nan, random.normal(size=count)),
        constant=np.ones(count),
        town=random.zipf(1.6, count).clip(max=900).astype(str),
        shop=random.zipf(1.3, count).astype(str),
    )


def drift_warnings(result):
    return [warning for warning in result.warnings if "drifted" in warning]


@pytest.mark.parametrize("training_rows", [150, 5000])
def test_healthy_data_raises_no_alarm_at_any_size(training_rows):
    clf = LeastSquaresClassifier(max_levels=200).fit(awkward(training_rows, 0), "y")
    for seed, count in enumerate([1, 2, 5, 20, 100, 1000, 20_000] * 3, 1):
        assert drift_warnings(clf.evaluate(awkward(count, seed))) == []


@pytest.mark.parametrize("users", [1500, 20_000])
def test_ids_with_few_rows_each_drift_only_if_their_mix_changes(users):
    old, new = np.random.default_rng(0).integers(0, users, (2, 5000)).astype(str)
    clf = NaiveBayesClassifier(categorical="user", max_levels=5000)
    clf.fit(rows(5000, 0, user=old), "y")
    assert drift_warnings(clf.evaluate(rows(5000, 1, user=new))) == []
    (warning,) = drift_warnings(clf.evaluate(rows(5000, 2, user=np.resize(old[:3], 5000))))
    assert "'user' has drifted from training: its mix" in warning


def test_a_moved_mean_new_nulls_and_new_levels_are_measured_and_named():
    old = rows(2000, 0)
    clf = LeastSquaresClassifier().fit(old, "y")
    a, b = np.array(rows(1000, 1)["a"]) + 2, np.array(rows(1000, 1)["b"]).copy()
    b[:300] = np.nan
    result = clf.evaluate(rows(1000, 1, a=a, b=b, site=["east"] * 100 + ["west"] * 900))
    assert result.drift["mean_shift"] == pytest.approx(
        (a.mean() - np.mean(old["a"])) / np.std(old["a"])
    )
    assert result.drift["columns"]["b"]["mean"] == pytest.approx(np.nanmean(b))
    assert (result.drift["null_shift"], result.drift["unseen_share"]) == pytest.approx((0.3, 0.1))
    assert [warning.split("'")[1] for warning in drift_warnings(result)] == ["a", "b", "site"]


@pytest.mark.parametrize(("nulls", "drifted"), [(20, []), (300, ["b"])])
def test_new_nulls_of_a_binned_number_are_judged_once_as_nulls(nulls, drifted):
    clf = LeastSquaresClassifier(bins=8).fit(rows(2000, 0), "y")
    b = np.array(rows(1000, 1)["b"]).copy()
    b[:nulls] = np.nan
    warnings = drift_warnings(clf.evaluate(rows(1000, 1, b=b)))
    assert [warning.split("'")[1] for warning in warnings] == drifted


def test_nulls_of_a_category_and_an_entry_of_a_vector():
    def table(seed, nulls, offset):
        values = np.random.default_rng(seed).normal(size=(1000, 3)).astype(np.float32)
        values[:, 2] += offset
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), 3)
        return rows(1000, seed, v=vectors, site=[None] * nulls + ["west"] * (1000 - nulls))

    clf = LeastSquaresClassifier(features=["v", "site"]).fit(table(0, 50, 0), "y")
    vector, site = drift_warnings(clf.evaluate(table(1, 500, 1)))
    assert "the mean of entry 2" in vector
    assert "50.0% of rows are null, against 5.0%" in site


@pytest.mark.parametrize("offset", [0, 1e6, 3e37])
def test_means_of_float32_are_accurate(offset):
    values = (offset + np.random.default_rng(0).normal(size=10_000)).astype(np.float32)
    clf = LeastSquaresClassifier(features=["a"]).fit(rows(100, 0), "y")
    mean = clf.evaluate(rows(10_000, 1, a=values)).drift["columns"]["a"]["mean"]
    assert mean == pytest.approx(values.mean(dtype=float), rel=1e-12, abs=1e-6)


def test_each_slice_has_its_own_drift():
    clf, table = LeastSquaresClassifier().fit(rows(2000, 0), "y"), rows(3000, 1)
    a = np.array(table["a"]) + 3 * (np.array(table["site"]) == "west")
    slices = clf.evaluate(rows(3000, 1, a=a), by="site").slices
    assert [each["drift"]["drifted_columns"] for each in slices.values()] == [0, 0, 1]


def test_a_failed_gate_on_predict_publishes_nothing(cli, tmp_path):
    cli("fit", written(rows(2000, 0), "t.parquet"), "--label", "y", "-o", "m")
    good, bad = (
        written(rows(700, 1), "g.parquet"),
        written(rows(900, 1, a=[9.0] * 900), "b.parquet"),
    )
    gate = ("-o", "out", "--require", "drift.mean_shift < 1")
    ran = cli("predict", "m", bad, *gate, "--json", code=4)
    assert "'a' has drifted" in ran.err
    assert not ran.json["gates"][0]["passed"]
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["m"]
    cli("predict", "m", good, *gate)
    assert "published nothing" in cli("predict", "m", bad, *gate, "--overwrite", code=4).out
    assert len(pq.read_table("out")) == 700
    again = cli("predict", "m", good, "-o", "out", "--require", "rows > 700", "--json", code=4)
    assert again.json["reused"]
    cli("predict", "m", "absent.parquet", "-o", "out", "--require", "accuracy > 0", code=2)


def plain(count, seed, **changed):
    random = np.random.default_rng(seed)
    a = random.normal(size=count)
    columns = {
        "a": a,
        "amount": random.lognormal(3, 1.2, count) * (1 + random.pareto(0.8, count)),
        "kind": random.choice(["p", "q", "r"], count, p=[0.6, 0.3, 0.1]),
        "shop": random.integers(0, 200, count).astype(str),
        "y": a + random.normal(size=count) > 0,
    }
    return pa.table(columns | {name: change(columns[name]) for name, change in changed.items()})


@pytest.mark.parametrize(
    ("name", "change", "shift"),
    [
        ("a", lambda a: 2 * a, 0.32),  # the distance between N(0, 1) and N(0, 4)
        ("amount", np.zeros_like, 0.9),
        ("kind", lambda kind: np.where(kind == "p", "r", kind), 0.6),
        ("shop", lambda shop: np.full(len(shop), "7"), 0.97),
    ],
)
def test_a_change_of_spread_or_of_mix(name, change, shift, tmp_path):
    LeastSquaresClassifier().fit(plain(20_000, 0), "y").save(tmp_path / "m")
    result = load(tmp_path / "m").evaluate(plain(9000, 1, **{name: change}))
    assert [warning.split("'")[1] for warning in drift_warnings(result)] == [name]
    assert result.drift["columns"][name]["share_shift"] == pytest.approx(shift, abs=0.035)
    assert name != "a" or result.drift["score_shift"] > 0.25


def test_a_few_new_values_and_a_new_day_are_healthy_whatever_the_cut(tmp_path):
    def day(number, table):
        hours = pa.array(np.arange(len(table)) % (24 // number) * 3600, pa.timestamp("s"))
        path = tmp_path / f"part={number % 2}" / f"{number}.parquet"
        return write(table.append_column("at", hours), path, row_group_size=1000)

    clf = LeastSquaresClassifier(categorical="part")
    clf.fit(read(day(1, plain(3000, 0)), day(2, plain(3000, 1))), "y")
    new = read(day(4, plain(9000, 2, kind=lambda kind: [*kind[9:], *"s" * 9])))
    drift = clf.evaluate(new).drift
    assert (drift["drifted_columns"], drift["unseen_share"]) == (0, pytest.approx(0.001))
    assert drift["score_shift"] < 0.06
    with dask.config.set({"streamclf.shard-bytes": 1}):
        cut = clf.predict_to(new, tmp_path / "out").drift
    assert cut["share_shift"] == pytest.approx(drift["share_shift"], abs=1e-12)


def test_an_update_adds_its_rows_to_the_deciles():
    wide = {"a": lambda a: 3 * a}
    clf = LeastSquaresClassifier(features="a").fit(plain(2000, 0), "y")
    assert clf.evaluate(plain(2000, 1, **wide)).drift["drifted_columns"] == 1
    assert (
        clf.update(plain(40_000, 2, **wide)).evaluate(plain(2000, 1, **wide)).drift["share_shift"]
        < 0.08
    )


def test_a_model_of_format_1_keeps_its_tests():
    stored = Path(__file__).parents[1] / "stored" / "format-1"
    table = pq.read_table(stored / "rows.parquet")
    drift = load(stored / "models" / "lda").update(table).evaluate(table).drift
    assert (drift["score_shift"], drift["columns"]["a"]["share_shift"]) == (None, None)


def payments(count, seed, fraud_share=0.05, scale=1):
    random = np.random.default_rng(seed)
    y = random.random(count) < fraud_share
    web = random.random(count) < np.where(y, 0.9, 0.2)
    columns = {
        "amount": scale * random.gamma(2, 50, count) * np.where(y, 3, 1),
        "age": np.where(y, np.nan, random.normal(size=count)),
        "channel": np.where(web, "web", "shop"),
        "shop": (random.integers(0, 9, count) + 9 * y).astype(str),
    }
    return pa.table(columns | {"y": y, "w": np.where(y, 19.0, 1.0)})


def test_weights_cause_no_drift_and_hide_none(tmp_path):
    clf = LeastSquaresClassifier(hash="shop", hash_bits=8, l2=0.1, tol=1e-3)
    clf.fit(payments(3000, 0), "y", sample_weight="w").save(tmp_path / "m")
    clf, like = load(tmp_path / "m"), payments(3000, 1)
    drift = clf.evaluate(like).drift
    assert drift["drifted_columns"] == 0
    training_mean = np.mean(payments(3000, 0)["amount"])
    assert drift["columns"]["amount"]["training_mean"] == pytest.approx(training_mean)
    assert clf.evaluate(like, sample_weight="w").drift == drift
    # These are the rows that the weights make the training rows stand for.
    assert drift_warnings(clf.evaluate(payments(3000, 2, fraud_share=0.5))) == []
    assert "'amount'" in drift_warnings(clf.evaluate(payments(3000, 3, scale=9)))[0]


def test_an_update_adds_its_rows_to_the_unweighted_profile():
    first, second = payments(1000, 0), payments(3000, 1, scale=1.2)
    clf = LeastSquaresClassifier().fit(first, "y", sample_weight="w")
    drift = clf.update(second).evaluate(payments(3000, 2, scale=1.15)).drift
    both = np.concatenate([first["amount"], second["amount"]])
    assert drift["drifted_columns"] == 0
    assert drift["columns"]["amount"]["training_mean"] == pytest.approx(both.mean())


def hashed(count, seed, first=0):
    random = np.random.default_rng(seed)
    words = first + random.zipf(1.2, (count, 6))
    return pa.table(
        {
            "user": first + random.integers(0, 20_000, count),
            "tags": [list(row[: n % 3] % 50 + first) for n, row in enumerate(words)],
            "note": [" ".join(f"w{word}" for word in row) for row in words],
            "y": random.random(count) < 0.5,
        }
    )


def test_hashed_ids_tags_and_text_are_tested(tmp_path):
    def drifted(table):
        return [warning.split("'")[1] for warning in drift_warnings(clf.evaluate(table))]

    fitted = NaiveBayesClassifier(hash=["user", "tags"], text="note", hash_bits=18)
    fitted.fit(hashed(5000, 0), "y").save(tmp_path / "m")
    clf = load(tmp_path / "m")
    for seed, count in enumerate([1, 10, 300, 5000], 1):
        assert drifted(hashed(count, seed)) == []
    like, new = hashed(3000, 5), hashed(3000, 6, first=10**6)
    assert drifted(new) == ["user", "tags", "note"]
    assert drifted(like.set_column(1, "tags", pa.array([[1]] * 3000))) == ["tags"]
    assert drifted(like.set_column(2, "note", pa.array([""] * 3000))) == ["note"]
    clf.update(new)
    assert drifted(pa.concat_tables([hashed(500, 7), hashed(300, 8, first=10**6)])) == []


def test_a_sparse_matrix_is_tested():
    def matrix(seed):
        return scipy.sparse.random(1000, 2000, 0.005, "csr", random_state=seed)

    y = np.arange(1000) % 2
    clf = NaiveBayesClassifier().fit(matrix(0), y)
    moved = scipy.sparse.hstack([matrix(1)[:, :1000] * 0, matrix(1)[:, 1000:]], "csr")
    moved.eliminate_zeros()
    found = [clf.evaluate(x, y).drift for x in (matrix(1), 100 * matrix(1), moved)]
    assert [each["drifted_columns"] for each in found] == [0, 1, 1]
