"""What LDA, QDA, naive Bayes and logistic regression must all do."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamclf import (
    LDAClassifier,
    LimitError,
    LogisticClassifier,
    NaiveBayesClassifier,
    QDAClassifier,
    load,
    read,
)
from streamclf.models.table import options_class
from tests.tables import mixed_frame, write

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")

MERGING = [LDAClassifier, QDAClassifier, NaiveBayesClassifier]
KINDS = [*MERGING, LogisticClassifier]
every = pytest.mark.parametrize("kind", KINDS)
FRAME = mixed_frame().drop(columns="w")


@parametrize_with_checks([kind(workers=1) for kind in KINDS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@every
def test_every_option_is_a_parameter(kind):
    options = set(options_class(kind._name).flags())
    assert options | {"class_weight"} <= set(kind().get_params())


@every
def test_a_saved_model_scores_the_same(kind, tmp_path):
    fitted = kind().fit(FRAME, "y")
    fitted.save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert type(loaded) is kind
    assert np.array_equal(loaded.predict_proba(FRAME), fitted.predict_proba(FRAME))


@every
def test_a_cluster_gives_what_threads_give(kind, cluster, tmp_path):
    for name, rows in FRAME.groupby("y"):
        write(rows, tmp_path / f"{name}.parquet")
    fitted = kind(scheduler=cluster).fit(read(tmp_path), "y").set_params(scheduler=None)
    expected = kind().fit(FRAME, "y").predict_proba(FRAME)
    assert_allclose(fitted.predict_proba(FRAME), expected, atol=1e-7)


@every
def test_a_weight_equals_copies(kind):
    weights = np.arange(len(FRAME)) % 4
    expected = kind().fit(FRAME.loc[FRAME.index.repeat(weights)], "y").predict_proba(FRAME)
    assert_allclose(kind().fit(FRAME, "y", weights).predict_proba(FRAME), expected, atol=1e-7)


@every
@pytest.mark.parametrize("standardize", [True, False])
def test_a_large_offset_changes_nothing(kind, standardize):
    moved = FRAME.assign(b=FRAME.b + 1e9, gappy=FRAME.gappy - 1e9)
    expected = kind(standardize=standardize).fit(FRAME, "y").predict_proba(FRAME)
    ours = kind(standardize=standardize).fit(moved, "y").predict_proba(moved)
    assert_allclose(ours, expected, atol=1e-6)


@every
@pytest.mark.parametrize("classes", [3, 4])
def test_a_class_of_weight_zero_is_the_limit_of_a_small_weight(kind, classes):
    frame = mixed_frame(classes=classes)
    fitted = kind(class_weight={"c01": 0}).fit(frame, "y")
    assert np.isfinite(fitted.decision_function(frame)).all()
    assert not fitted.predict_proba(frame)[:, 1].any()
    expected = kind(class_weight={"c01": 1e-12}).fit(frame, "y").predict_proba(frame)
    assert_allclose(fitted.predict_proba(frame), expected, atol=1e-5)


@pytest.mark.parametrize("kind", MERGING)
def test_one_class_with_all_the_weight_always_wins(kind):
    fitted = kind(class_weight={"c00": 0}).fit(FRAME[FRAME.y < "c02"], "y")
    assert_allclose(fitted.predict_proba(FRAME), np.tile([0, 1], (len(FRAME), 1)))


@every
def test_one_row_a_class(kind):
    x = np.array([[0.0, 5], [1, 5], [3, 5]])
    assert kind().fit(x[:2], [0, 1]).predict(x).tolist() == [0, 1, 1]


@pytest.mark.parametrize("kind", MERGING)
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_partial_fits_equal_one_fit_as_classes_levels_and_nulls_arrive(kind, class_weight):
    frame = mixed_frame(900, classes=4)
    early = frame.dropna()[lambda rows: (rows.y == "c02") & (rows.town > "q")]
    rest = frame.drop(early.index)
    batches = [early[:1], early[1:], rest[rest.y != "c00"], rest[rest.y == "c00"]]
    growing = kind(class_weight=class_weight)
    for batch in batches[:2]:
        growing.partial_fit(batch, "y", sample_weight="w")
        assert_allclose(growing.predict_proba(early), 1)
    for batch in batches[2:]:
        growing.partial_fit(batch, "y", sample_weight="w")
    whole = kind(class_weight=class_weight).fit(pd.concat(batches), "y", "w")
    probe = pd.concat([frame, frame.assign(town="new")])
    assert_allclose(growing.decision_function(probe), whole.decision_function(probe), atol=1e-8)


@every
def test_updates_of_a_stored_model_equal_one_fit(kind, cli, tmp_path):
    frame = mixed_frame(900, classes=4).drop(columns="w")
    first = frame.dropna()[lambda rows: (rows.y > "c00") & (rows.town > "q")]
    write(first, tmp_path / "data/0.parquet")
    cli("fit", "data", "--label", "y", "--model", kind._name, "-o", "m")
    rest = frame.drop(first.index)
    for day, rows in enumerate([rest[rest.y > "c00"], rest[rest.y == "c00"]], 1):
        write(rows, tmp_path / f"data/{day}.parquet")
        cli("update", "m", "data", "-o", "m")
    expected = kind().fit(frame, "y").predict_proba(frame)
    tolerance = 1e-10 if kind in MERGING else 1e-6
    assert_allclose(load(tmp_path / "m").predict_proba(frame), expected, atol=tolerance)


@pytest.mark.parametrize(
    ("kind", "width", "classes"),
    [
        (LDAClassifier, 4000, 2),
        (QDAClassifier, 400, 100),
        (NaiveBayesClassifier, 4000, 500),
        (LogisticClassifier, 4000, 100),
    ],
)
def test_a_model_past_the_memory_limit_is_refused(kind, width, classes):
    x, y = np.eye(2 * classes, width, dtype=np.float32), np.arange(2 * classes) // 2
    with pytest.raises(LimitError, match=r"needs about .* `memory_limit`"):
        kind(memory_limit="400MB", workers=1).fit(x, y)
