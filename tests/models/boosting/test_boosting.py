import re
import sys
from dataclasses import replace

import dask
import lightgbm
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, roc_auc_score

from streamclf import BoostingClassifier, DataError, LimitError, StreamclfWarning, UsageError
from streamclf.models.boosting import sampling, stages
from streamclf.models.boosting.forest import FOREST_KEYS
from streamclf.models.boosting.growing import Grower
from streamclf.models.boosting.sampling import PrioritySample, SampledRows
from streamclf.models.tree.model import Tree
from tests.tables import mixed_frame, write


def bent(rows, seed=0, offset=0.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 5))
    odds = offset + 2 * np.sin(2 * X[:, 0]) + 1.5 * X[:, 1] * (X[:, 2] > 0)
    return X, (random.logistic(size=rows) < odds).astype(int)


def assert_same_trees(first, second):
    ours, theirs = (FOREST_KEYS.write(each._model.predictor.forest) for each in (first, second))
    for key, array in ours.items():
        assert_array_equal(array, theirs[key], key)


@pytest.fixture
def no_holdout(monkeypatch):
    monkeypatch.setattr("streamclf.models.sample._LEAST_ROWS", 10**9)


@pytest.mark.parametrize("classes", [2, 4])
def test_rows_that_fit_give_lightgbms_own_model(no_holdout, classes):
    random = np.random.default_rng(1)
    frame = mixed_frame(5000, classes).drop(columns=["colour", "town"])
    y, w = frame.pop("y"), frame.pop("w").to_numpy()  # uneven, so that no two levels tie
    frame = frame.round({"a": 1, "b": 0, "gappy": 1})  # so that each value has a bin in both
    for name, count in {"few": 5, "many": 150}.items():  # within one word of bits, and past it
        levels = (random.integers(0, count // 2, 5000) + count // 2 * (y == "c01")) % count
        levels = np.where(random.random(5000) < 0.7, random.integers(0, count, 5000), levels)
        levels[0] = count  # by itself, LightGBM drops the rarest level
        frame[name] = pd.Categorical([f"v{level:03}" for level in levels])
    ours = BoostingClassifier(trees=12, leaves=9, min_leaf=5, workers=1).fit(frame, y, w)
    settings = {"num_leaves": 9, "min_child_samples": 5, "reg_lambda": 1, "verbose": -1}
    settings |= {"min_data_per_group": 5, "min_data_in_bin": 1}
    theirs = lightgbm.LGBMClassifier(n_estimators=12, n_jobs=1, **settings)
    theirs.fit(frame, y, w / w.mean())
    later = frame.assign(gappy=frame.gappy.shift(1), many=frame.many.cat.add_categories("new"))
    later.loc[::9, "many"] = "new"
    with pytest.warns(StreamclfWarning, match="many"):
        assert_allclose(ours.predict_proba(later), theirs.predict_proba(later), atol=1e-5)
    assert (ours.trees_, ours.stages_, ours.sample_rows_) == (12, 1, 5000)
    assert ours._model.predictor.forest.word_counts.max() == 3


def test_numbers_keep_all_their_digits():
    X, y = bent(3000)
    far = 1e9 + X.round(2)
    scores = BoostingClassifier(trees=30, workers=1).fit(far, y).decision_function(far)
    assert roc_auc_score(y, scores) > 0.85


@pytest.mark.parametrize("rare", [8, 20])
def test_a_class_that_the_held_out_rows_lack_is_learnt(rare):
    """The other two classes are noise, so by their rows alone no tree is worth keeping."""
    for seed in range(4):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(2000, 2)), random.integers(0, 2, 2000)
        X[:rare, 0], y[:rare] = X[:rare, 0] + 10, 2
        fitted = BoostingClassifier(min_leaf=5, workers=1).fit(X, y)
        assert fitted.predict([[10.0, 0.0]]) == 2


@pytest.mark.filterwarnings("ignore:.*label away")
def test_small_levels_are_split():
    shops = pd.DataFrame({"shop": [f"shop {level}" for level in np.arange(240) % 40]})
    y = np.arange(240) % 2
    assert BoostingClassifier(trees=20, workers=1).fit(shops, y).score(shops, y) == 1


@pytest.mark.filterwarnings("ignore:.*label away")
def test_the_rarest_level_is_split_off():
    random = np.random.default_rng(5)
    frame = pd.DataFrame({"shop": [f"shop {n}" for n in random.integers(0, 100, 20_000)]})
    frame.loc[:29, "shop"] = "rare"
    y = np.arange(20_000) < 30
    assert BoostingClassifier(workers=1).fit(frame, y).score(frame, y) == 1


def test_a_few_rows_still_grow_trees():
    X, y = np.arange(24.0)[:, None] % 12, np.arange(24) % 12 > 7
    assert BoostingClassifier(workers=1).fit(X, y).score(X, y) == 1


def test_scoring_a_model_that_never_predicts_the_rare_class():
    X, y = bent(4000, offset=-5)
    assert BoostingClassifier(trees=3, workers=1).fit(X, y).score(X, y) == pytest.approx(
        1 - y.mean()
    )


def test_the_limit_that_a_refusal_names_is_enough():
    X, y = bent(6000)[0], np.arange(6000) % 200
    options = {"trees": 1, "leaves": 2, "workers": 2}
    with pytest.raises(LimitError) as refusal:
        BoostingClassifier(memory_limit="400MB", **options).fit(X + y[:, None], y)
    named = re.search(r"([\d.]+ MB) for a process", str(refusal.value))[1]
    assert BoostingClassifier(memory_limit=named, **options).fit(X + y[:, None], y).trees_ == 1


def test_weighted_sums_over_a_priority_sample_are_unbiased():
    random = np.random.default_rng(2)
    sizes, values = random.lognormal(size=400), random.uniform(1, 2, 400)
    estimates = []
    for draws in random.random((2000, 400)):
        rows = SampledRows(values, values, np.ones(400), values, sizes, sizes / draws)
        sample = PrioritySample(20, 0, [rows]).cut()
        assert len(sample) == 20
        estimates.append(sample.weights() @ sample.column("table"))
    assert abs(np.mean(estimates) - values.sum()) < 4 * np.std(estimates) / 2000**0.5


def test_stages_on_samples_come_near_the_fit_on_all_rows():
    (X, y), (test, truth) = bent(40_000, offset=-4.5), bent(40_000, 1, -4.5)
    whole = BoostingClassifier(leaves=8, workers=1).fit(X, y)
    staged = BoostingClassifier(leaves=8, sample_rows=4000, workers=1).fit(X, y)
    losses = [log_loss(truth, each.predict_proba(test)) for each in (whole, staged)]
    assert losses[1] < 1.02 * losses[0] < 0.9 * log_loss(truth, np.full(len(truth), y.mean()))
    assert (whole.stages_, staged.sample_rows_) == (1, 4000)
    assert staged.stages_ > 3
    assert max(whole.trees_, staged.trees_) < 500


def test_the_same_trees_however_it_is_cut_run_and_cached(tmp_path, monkeypatch, cluster):
    frame = mixed_frame(3000)
    for number in range(3):
        write(frame[number::3], tmp_path / f"{number}.parquet", row_group_size=250)

    def fit(**options):
        shared = {"trees": 50, "leaves": 5, "sample_rows": 600, "hash": "town", "hash_bits": 8}
        return BoostingClassifier(**shared, **options).fit(tmp_path, "y", "w")

    first = fit(workers=1)
    assert first.stages_ == 3
    with dask.config.set({"streamclf.shard-bytes": 1}):
        assert_same_trees(first, fit(scheduler=cluster))
    assert not sampling._caches
    monkeypatch.setattr(sampling.tempfile, "tempdir", str(tmp_path / "absent"))
    assert_same_trees(first, fit(workers=1))


def test_a_pass_applies_only_the_new_trees(monkeypatch):
    applied, scores = [], stages.Forest.scores

    def noted(forest, features, earlier=None, rounds=0):
        applied.append(forest.rounds - rounds)
        return scores(forest, features, earlier, rounds)

    monkeypatch.setattr(stages.Forest, "scores", noted)
    fitted = BoostingClassifier(trees=80, leaves=3, sample_rows=2000, workers=1).fit(*bent(8000))
    assert fitted.trees_ > 50
    assert max(applied[:-1]) == 20  # the last is for the sample that drift is judged by


def test_a_group_is_held_out_whole(monkeypatch):
    random = np.random.default_rng(3)
    users = pd.DataFrame({"user": np.arange(200), "mark": random.random(200)})
    frame = users.assign(y=users.mark > random.random(200)).loc[np.arange(200).repeat(20)]
    seen, grow = [], Grower.grow

    def noted(grower, sample, held_out, *more):
        seen.append(set(sample.column("table")[:, 0]) & set(held_out.table[:, 0]))
        return grow(grower, sample, held_out, *more)

    monkeypatch.setattr(Grower, "grow", noted)
    options = {"trees": 3, "workers": 1}
    BoostingClassifier(exclude="user", **options).fit(frame, "y")
    BoostingClassifier(group="user", **options).fit(frame, "y")
    assert list(map(bool, seen)) == [True, False]


def test_folds_are_refused(cli, tmp_path):
    write(mixed_frame(50), tmp_path / "rows.parquet")
    fit = ["fit", "rows.parquet", "--label", "y", "--model", "boosting", "-o", "model"]
    assert "--group alone" in cli(*fit, "--folds", 3, code=2).err


def test_reasons_average_to_nothing_over_the_training_rows(tmp_path):
    X, y = bent(400)
    frame = pd.DataFrame(X).add_prefix("x")
    BoostingClassifier(trees=9, workers=1).fit(frame, y).predict_to(
        frame, tmp_path / "o", reasons=5
    )
    reasons = pd.DataFrame(pd.read_parquet(tmp_path / "o").reasons.explode().tolist())
    by_column = reasons.groupby("column").contribution
    assert_allclose(by_column.mean(), 0, atol=1e-9)
    assert by_column.std().idxmax() == "x0"


def test_hashed_columns_help_and_ids_without_signal_do_not_harm():
    random = np.random.default_rng(4)
    shop, word = random.integers(0, 600, 24_000), random.integers(0, 30, 24_000)
    odds = random.normal(0, 1.2, 600)[shop] + 2 * (word < 5)
    frame = pd.DataFrame({"shop": shop, "memo": [f"paid w{n} today" for n in word]})
    frame = frame.assign(noise=random.integers(0, 12_000, 24_000))
    y = random.logistic(size=24_000) < odds
    fitted = BoostingClassifier(hash="shop,noise", text="memo", hash_bits=16, leaves=6, workers=1)
    scores = fitted.fit(frame[:16_000], y[:16_000]).decision_function(frame[16_000:])
    assert roc_auc_score(y[16_000:], scores) > roc_auc_score(y[16_000:], odds[16_000:]) - 0.035
    table = fitted._model.predictor.tables(fitted._model.encoder, fitted._model.classes)[0]
    assert [row[0] for row in table.rows] == ["shop", "memo", "noise"]


def test_a_class_without_weight_is_never_predicted():
    frame = mixed_frame(900)
    fitted = BoostingClassifier(trees=10, class_weight={"c01": 0}, workers=1).fit(frame, "y")
    assert fitted.predict_proba(frame)[:, 1].max() == 0
    assert set(fitted.predict(frame)) == {"c00", "c02"}


def test_predicting_needs_no_lightgbm_and_fitting_says_how_to_get_it(monkeypatch):
    X, y = bent(400)
    fitted = BoostingClassifier(workers=1).fit(X, y)
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert fitted.trees_ == 100
    assert fitted.score(X, y) > 0.8
    with pytest.raises(DataError, match="libomp"):
        replace(fitted).fit(X, y)


def test_the_memory_limit_sets_the_sample():
    X, y = bent(300_000)
    options = {"trees": 5, "workers": 1, "memory_limit": "470MB"}
    assert 5000 <= BoostingClassifier(**options).fit(X, y).sample_rows_ < 250_000
    with pytest.raises(LimitError, match=r"Lower .*sample.rows"):
        BoostingClassifier(sample_rows=300_000, **options).fit(X, y)


def test_features_that_never_vary_are_a_warning():
    with pytest.warns(StreamclfWarning, match="No tree did better"):
        fitted = BoostingClassifier().fit(np.ones((5, 1)), [0, 1, 1, 1, 0])
    assert_allclose(fitted.predict_proba(np.ones((1, 1))), [[0.4, 0.6]], atol=1e-7)


def test_compare_gives_the_sample_s_memory_to_the_next_model(cli, tmp_path, monkeypatch):
    X, y = bent(200_000)
    write(pd.DataFrame(X, columns=list("abcde")).assign(y=y), tmp_path / "d.parquet")
    free, fit = [], Tree.fit
    monkeypatch.setattr(Tree, "fit", lambda t, o: free.append(t.job.task_memory) or fit(t, o))
    given = ("d.parquet", "--label", "y", "--max-depth", 2, "--workers", 1)
    given += ("--memory-limit", "470MB")
    cli("compare", *given, "--models", "tree")
    cli("compare", *given, "--models", "boosting,tree", "--trees", 2)
    assert free[0] - free[1] < stages._LIGHTGBM_BYTES + 15e6


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
def test_a_rule_does_not_outlive_its_trees(tmp_path, monkeypatch):
    X, y = bent(9000)
    frame = pd.DataFrame(X, columns=list("abcde")).assign(y=y)
    write(frame[:8000], path := tmp_path / "d.parquet")
    model = BoostingClassifier(trees=3, workers=1).fit(path, "y")
    model = model.decide(frame[8000:], "y", max_false_alarm=0.1)
    with pytest.raises(UsageError, match="drop_rule"):
        model.update(path)
    assert not model.update(path, sync=True, drop_rule=True).result_.warnings
    monkeypatch.setattr(stages, "_sample_rows", lambda *_: 5000)  # as with less memory
    assert "lost its" in model.update(path, sync=True, drop_rule=True).result_.warnings[-1]


def test_many_classes_are_told_that_fewer_trees_would_fit():
    X, y = bent(2000)[0], np.arange(2000) % 100
    options = {"workers": 1, "memory_limit": "600MB"}
    with pytest.raises(LimitError, match=r"1,000 rounds of trees.*Use fewer \W*trees"):
        BoostingClassifier(**options).fit(X, y)
    assert BoostingClassifier(trees=1, **options).fit(X + y[:, None], y).trees_ == 1
