"""Reasons, top classes and sets, as `predict` writes them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.tree import DecisionTreeClassifier

import streamclf as s

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
SPARSE = {"hash": "user,tags", "text": "memo", "hash_bits": 8}
RICH = {"derive": ["root = sqrt(abs(a))"], "bins": 4, "cross": ["shop:b"], "exclude": "w"}


def rows_of(count, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(0, 3, count)
    words = random.integers(0, 9, (count, 3)) + y[:, None]
    return pa.table(
        {
            "a": pa.array(
                (random.normal(size=count) + y).round(2), mask=random.random(count) < 0.1
            ),
            "b": random.normal(1000, 3, count) - y,
            "v": list(random.normal(size=(count, 9)).round(1) + y[:, None]),
            "shop": pa.array(np.array(list("pqrs"))[words[:, 0] % 4], mask=words[:, 1] == 4),
            "user": words[:, 1],
            "tags": [[f"t{word}" for word in row[: row[0] % 3]] for row in words],
            "memo": [f"w{row[2]} and w{row[1]}" for row in words],
            "w": random.uniform(1, 3, count),
            "y": y,
        }
    )


def written(model, rows, folder, **asked):
    model.predict_to(rows, folder / "out", overwrite=True, **asked)
    return pq.read_table(folder / "out").to_pydict()


def by_column(out, key="contribution"):
    rows = [{each["column"]: each[key] for each in row} for row in out["reasons"]]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def margins_of(model, out):
    scores = np.array([values for name, values in out.items() if name.startswith("score_")]).T
    if scores.shape[1] == 2:
        return scores[:, 1] - scores[:, 0]
    chosen = np.array(out["prediction"])[:, None] == model.classes_
    return scores[chosen] - np.where(chosen, -np.inf, scores).max(axis=1)


@pytest.mark.parametrize("label", ["y", "y == 2"])
@pytest.mark.parametrize(
    "model",
    [
        s.LeastSquaresClassifier(embedding="reduced-one-hot", standardize=False, **RICH),
        s.LogisticClassifier(class_weight="balanced", **RICH),
        s.LDAClassifier(**RICH),
        s.LogisticClassifier(l2=0.01, **RICH, **SPARSE),
        s.NaiveBayesClassifier(standardize=False, **RICH, **SPARSE),
        s.TreeClassifier(max_depth=5, **RICH),
        s.TreeClassifier(max_depth=5, loss="square", **RICH),
        s.BoostingClassifier(trees=6, workers=1, **RICH, **SPARSE),
    ],
    ids=lambda model: type(model).__name__,
)
def test_contributions_add_up_to_the_margin_and_average_to_nothing(model, label, tmp_path):
    rows = rows_of(400)
    model.fit(rows.drop([] if model.hash else ["tags", "memo"]), label, "w")
    if hasattr(model, "predict_proba"):
        model = model.decide(priors=dict(zip(model.classes_.tolist(), [9, 1, 1], strict=False)))
    model.save(tmp_path / "m")
    out = written(s.load(tmp_path / "m"), rows, tmp_path, reasons=99, scores=True)
    parts = by_column(out)
    assert {"a", "b", "v", "shop", "user", "root", "shop:b"} == parts.keys() - {"tags", "memo"}
    assert_allclose(sum(parts.values()) + out["reasons_base"], margins_of(model, out), 0, 1e-9)
    # Boosting's means ignore weights, and a shrunk node is not the mean of its children.
    is_shrunk = isinstance(model, s.TreeClassifier) and model.loss != "square"
    if label != "y" and not (is_shrunk or isinstance(model, s.BoostingClassifier)):
        assert_allclose([np.average(v, weights=rows["w"]) for v in parts.values()], 0, 0, 1e-9)


def test_an_update_keeps_the_mean_of_each_hashed_column(tmp_path):
    rows = rows_of(300)
    model = s.NaiveBayesClassifier(**SPARSE).fit(rows[:100], "y == 2").update(rows[100:])
    parts = by_column(written(model, rows, tmp_path, reasons=99))
    assert_allclose([parts[name].mean() for name in ("user", "tags", "memo")], 0, 0, 1e-9)
    assert parts["memo"].std() > 0.1


def test_a_linear_column_adds_its_own_features(tmp_path):
    rows, new = rows_of(300).drop(["tags", "memo"]), rows_of(50, 1)
    model = s.LogisticClassifier(bins=3, positive=False).fit(rows, "y == 2")
    terms = (model.transform(new) - model.transform(rows).mean(axis=0)) * -model.coef_[0]
    out = written(model, new, tmp_path, reasons=99)
    for name, found in by_column(out).items():
        own = [feature.startswith(name) for feature in model.get_feature_names_out()]
        assert_allclose(found, terms[:, own].sum(axis=1), 0, 1e-9)
    assert written(model, new, tmp_path, reasons=2)["reasons"] == [
        sorted(row, key=lambda each: -each["contribution"])[:2] for row in out["reasons"]
    ]


def test_a_tree_goes_by_its_path(tmp_path):
    random = np.random.default_rng(0)
    X = random.integers(0, 9, (500, 3)).astype(float)
    y = X @ [1, 0.7, 0.2] + random.normal(0, 2, 500) > 8
    table = pa.table(dict(zip("abc", X.T, strict=True)))
    model = s.TreeClassifier(max_depth=3, min_leaf=1, loss="square").fit(table, y)
    peer = DecisionTreeClassifier(max_depth=3).fit(X, y)
    margins, expected = np.diff(peer.tree_.value[:, 0])[:, 0], np.zeros_like(X)
    for row, path in enumerate(peer.decision_path(X).tolil().rows):
        np.add.at(expected[row], peer.tree_.feature[path[:-1]], np.diff(margins[path]))
    parts = by_column(written(model, table, tmp_path, reasons=3))
    assert_allclose(np.column_stack([parts[name] for name in "abc"]), expected, 0, 1e-12)


def test_a_reason_shows_the_row_s_own_value(tmp_path):
    model = s.NaiveBayesClassifier(**RICH, **SPARSE).fit(rows_of(200), "y")
    new = {"a": [-4.0, None], "b": [2.5, 1.0], "v": [[1.5] * 9, None], "shop": ["new", None]}
    new |= {"user": [7, 8], "tags": [["t1", None], []], "memo": ["Some <b>words", None]}
    found = by_column(written(model, pa.table(new), tmp_path, reasons=99), "value")
    assert {name: texts.tolist() for name, texts in found.items()} == {
        "a": ["-4", None],
        "b": ["2.5", "1"],
        "root": ["2", None],
        "v": ["[" + "1.5, " * 8 + "…]", None],
        "shop": ["new", None],
        "shop:b": ["new:2.5", "(null):1"],
        "user": ["7", "8"],
        "tags": ["[t1, (null)]", "[]"],
        "memo": ["Some <b>words", None],
    }


@pytest.mark.parametrize(
    ("model", "asked", "message"),
    [
        (s.KNNClassifier(index="exact"), {"reasons": 1}, "neighbors"),
        (s.QDAClassifier(), {"reasons": 1}, "does not apply to a qda model"),
        (s.LeastSquaresClassifier(random_features=4), {"reasons": 1}, "mixes them all"),
        (s.LDAClassifier(), {"reasons": 0}, "whole number from 1"),
        (s.LDAClassifier(), {"top": 4}, "more classes than the model's 3"),
    ],
)
def test_what_cannot_be_given_is_refused(model, asked, message, tmp_path):
    rows = rows_of(60).select(["b", "y"])
    with pytest.raises(s.UsageError, match=message):
        model.fit(rows, "y").predict_to(rows, tmp_path / "out", **asked)


@pytest.mark.parametrize("kind", ["proba", "scores", "calibrated"])
def test_top_classes_and_sets_come_best_first(kind, tmp_path):
    rows, new = (rows_of(300, seed).select(["a", "b", "y"]) for seed in (0, 1))
    model = s.TreeClassifier(max_depth=3) if kind == "proba" else s.LeastSquaresClassifier()
    model = model.fit(rows, "y").decide(new, coverage=0.9, calibrate=kind == "calibrated")
    values = getattr(model, "predict_proba", model.decision_function)(new)
    best, name = (
        np.argsort(-values, kind="stable")[:, :2],
        "scores" if kind == "scores" else "proba",
    )
    out = written(model, new, tmp_path, top=2)
    assert out["top_classes"] == best.tolist()
    assert_allclose(out[f"top_{name}"], np.take_along_axis(values, best, axis=1))
    ranked, members = (
        np.argsort(-model.decision_function(new), kind="stable"),
        model.predict_set(new),
    )
    sets = [order[own[order]].tolist() for order, own in zip(ranked, members, strict=True)]
    assert out["prediction_set"] == sets
    model.predict_to(new, tmp_path / "out.zarr", top=2)
    group = zarr.open_group(tmp_path / "out.zarr")
    assert group["top_classes"][:].tolist() == best.tolist()
    assert [row[row >= 0].tolist() for row in group["prediction_set"][:]] == sets


@pytest.mark.parametrize(("fraction", "ending"), [(0, ""), (250, ".25")])
def test_a_time_is_shown_in_utc(fraction, ending, tmp_path):
    times = pa.array(np.arange(48) * 3_600_000 + fraction, pa.timestamp("ms", "Asia/Tokyo"))
    rows = pa.table({"at": times, "y": np.arange(48) % 24 < 6})
    out = written(s.NaiveBayesClassifier().fit(rows, "y"), rows, tmp_path, reasons=1)
    assert by_column(out, "value")["at"][1] == f"1970-01-01 01:00:00{ending}Z"
