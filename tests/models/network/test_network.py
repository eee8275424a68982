import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from streamclf import DataError, LimitError, NetworkClassifier, StreamclfWarning, UsageError, load
from streamclf.models.network import fitting
from tests.tables import mixed_frame, write

pytestmark = pytest.mark.filterwarnings("error::streamclf.StreamclfWarning")
CENTRES = np.random.default_rng(0).normal(0, 1.3, (20, 8))
CIRCLES = make_circles(1000, noise=0.08, factor=0.5, random_state=0)


def blobs(rows, seed):
    """Ten overlapping classes of two blobs each, sorted by class."""
    blob = np.arange(rows) * 20 // rows
    points = CENTRES[blob] + np.random.default_rng(seed).normal(size=(rows, 8))
    return pd.DataFrame(points).add_prefix("x").assign(y=blob // 2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_as_accurate_as_scikit_learn():
    X, y = load_digits(return_X_y=True)
    theirs = make_pipeline(StandardScaler(), MLPClassifier(max_iter=60, random_state=0))
    with threadpool_limits(1):
        expected = theirs.fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    ours = NetworkClassifier(workers=1).fit(X[::2], y[::2])
    assert ours.score(X[1::2], y[1::2]) > expected - 0.015
    assert 60 < ours.held_out_rows_ < 120
    assert ours.loss_curve_[ours.best_epoch_ - 1] == min(ours.loss_curve_)


@pytest.mark.parametrize(
    "options", [{}, {"loss": "square"}, {"embedding": "boolean", "hidden": (16, 8)}]
)
def test_learns_what_no_line_can(options):
    network = NetworkClassifier(**options, learning_rate=0.005).fit(*CIRCLES)
    assert network.score(*make_circles(500, noise=0.08, factor=0.5, random_state=1)) > 0.98
    assert hasattr(network, "predict_proba") == (not options)


def test_files_sorted_by_class(tmp_path, monkeypatch, cluster):
    train, test = blobs(24_000, 1), blobs(10_000, 2)
    for label, rows in train.groupby("y"):
        write(rows, tmp_path / f"{label}.parquet")
    options = {"hidden": 32, "learning_rate": 0.01}
    densities = np.exp(-cdist(test.drop(columns="y"), CENTRES, "sqeuclidean") / 2)
    best_possible = np.mean(densities.reshape(-1, 10, 2).sum(axis=2).argmax(axis=1) == test.y)
    shuffled = train.sample(frac=1, random_state=0)
    expected = NetworkClassifier(**options, workers=1).fit(shuffled, "y").score(test, "y")
    assert expected > best_possible - 0.02
    # A buffer of a quarter of the rows, which in file order would hold three classes.
    monkeypatch.setattr(fitting, "_BUFFER_BYTES", dict.fromkeys((True, False), 6000 * 92))
    threads = NetworkClassifier(**options, workers=2).fit(tmp_path, "y")
    assert threads.score(test, "y") > expected - 0.01
    with pytest.warns(StreamclfWarning, match="--epochs"):
        workers = NetworkClassifier(**options, epochs=3, scheduler=cluster).fit(tmp_path, "y")
    assert_allclose(workers.loss_curve_, threads.loss_curve_[:3], rtol=1e-3)
    monkeypatch.setattr("streamclf.learning.passes.RowPasses._hold_packed", lambda *_: False)
    with pytest.warns(StreamclfWarning, match="--epochs"):
        streamed = NetworkClassifier(**options, epochs=3, workers=2).fit(tmp_path, "y")
    assert_allclose(streamed.loss_curve_, threads.loss_curve_[:3], rtol=1e-3)
    assert streamed.result_.passes == 3 + 3


def test_weights_and_class_weights_set_the_probabilities():
    side = np.arange(400) // 2 % 2
    frame, y = pd.DataFrame({"side": np.array(["l", "r"])[side]}), np.arange(400) % 2
    network = NetworkClassifier(hidden=8, class_weight={1: 2}, learning_rate=0.01, l2=0)
    network.fit(frame, y, np.where((side == 0) & (y == 0), 8e6, 1e6))
    assert_allclose(network.predict_proba(frame[:4:2])[:, 1], [2 / 10, 2 / 3], atol=0.03)
    assert network.held_out_rows_ == 0


def test_the_penalty_shrinks_the_margins():
    def margin(l2):
        network = NetworkClassifier(hidden=16, l2=l2, learning_rate=0.02).fit(*CIRCLES)
        return np.abs(network.decision_function(CIRCLES[0])).mean()

    assert margin(0.01) < margin(0) / 3


def test_the_seed_fixes_the_network_and_a_saved_one_is_the_same(cli, tmp_path):
    frame = mixed_frame()
    write(frame, tmp_path / "rows.parquet")
    options = ("--label", "y", "--model", "network", "--hidden", "6,5", "--learning-rate", 0.01)
    result = cli("fit", "rows.parquet", *options, "-o", "model", "--json").json
    assert (result["hidden"], result["warnings"]) == ([6, 5], [])
    stored = load(tmp_path / "model").predict_proba(frame)
    again = NetworkClassifier(hidden=(6, 5), learning_rate=0.01)
    assert_array_equal(again.fit(tmp_path / "rows.parquet", "y").predict_proba(frame), stored)
    other = again.set_params(seed=1).fit(tmp_path / "rows.parquet", "y").predict_proba(frame)
    assert np.abs(other - stored).max() > 0.01
    assert cli("update", "model", "rows.parquet", "-o", "next", "--json").json["new_rows"] == 0


def test_running_out_of_epochs_is_a_warning():
    with pytest.warns(StreamclfWarning, match="reached --epochs 2"):
        assert NetworkClassifier(epochs=2).fit(*CIRCLES).epochs_ == 2


def test_by_default_an_unfinished_fit_is_an_error(monkeypatch):
    monkeypatch.setattr("streamclf.models.network.fitting._MOST_EPOCHS", 2)
    with pytest.raises(DataError, match="still falling after 2 epochs"):
        NetworkClassifier().fit(*CIRCLES)


def test_a_class_that_the_held_out_rows_lack_is_learnt():
    for seed in range(3):
        random = np.random.default_rng(seed)
        X, y = random.normal(size=(2000, 2)), random.integers(0, 2, 2000)
        X[:12, 0], y[:12] = X[:12, 0] + 6, 2
        assert NetworkClassifier(workers=1).fit(X, y).predict([[6.0, 0.0]]) == 2


def test_learning_nothing_is_a_warning():
    with pytest.warns(StreamclfWarning, match="hardly better than a constant"):
        NetworkClassifier(workers=1).fit(np.ones((400, 2)), np.arange(400) % 2)


@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_a_network_that_the_penalty_flattens_is_a_warning(loss):
    """It may still beat the training rows' constant on the held-out rows, by chance."""
    network = NetworkClassifier(hidden=4, l2=10, learning_rate=0.02, loss=loss, workers=1)
    with pytest.warns(StreamclfWarning, match=r"than a constant.*--l2 \(here 10\)"):
        network.fit(blobs(1000, 3), "y")


def test_outputs_that_overflow_are_an_error():
    network = NetworkClassifier(hidden=8, learning_rate=0.05, workers=1).fit(*CIRCLES)
    with np.errstate(over="ignore"), pytest.raises(DataError, match="overflow"):
        network.predict(np.full((1, 2), 1e308))


@pytest.mark.parametrize("rate", [1e3, 1e30])
@pytest.mark.parametrize("loss", ["logistic", "square"])
def test_divergence_is_an_error_and_saves_nothing(cli, tmp_path, rate, loss):
    write(mixed_frame(), tmp_path / "rows.parquet")
    options = ("--label", "y", "--model", "network", "--loss", loss, "--learning-rate", rate)
    message = " ".join(cli("fit", "rows.parquet", *options, "-o", "model", code=3).err.split())
    assert "diverged" in message
    assert "Lower --learning-rate" in message
    with pytest.raises((DataError, UsageError)):
        load(tmp_path / "model")


def test_numbers_past_float32_are_an_error():
    with pytest.raises(DataError, match="`standardize=False`"):
        NetworkClassifier(standardize=False).fit(CIRCLES[0] * 1e60, CIRCLES[1])


def test_a_width_that_memory_cannot_hold_is_refused():
    with pytest.raises(LimitError, match=r"parameters needs about.*`hidden`"):
        NetworkClassifier(hidden=(10**6, 10**6)).fit(*CIRCLES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": ()}, "`hidden`"),
        ({"hidden": "100"}, "`hidden`"),
        ({"hidden": (10, 0)}, "`hidden`"),
        ({"hidden": [2.5]}, "`hidden`"),
        ({"l2": "auto"}, "`l2`"),
        ({"epochs": 0}, "`epochs`"),
        ({"learning_rate": 0}, "`learning_rate`"),
        ({"loss": "logistic", "embedding": "boolean"}, "`embedding`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        NetworkClassifier(**options).fit(*CIRCLES)
