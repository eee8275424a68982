import dask.array as da
import dask.dataframe as dd
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamclf import DataError, LeastSquaresClassifier, StreamclfWarning, UsageError, load, read
from tests.tables import mixed_frame, write

X, Y = load_wine(return_X_y=True)
FRAME = mixed_frame()


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@parametrize_with_checks([LeastSquaresClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_and_grid_search():
    pipeline = make_pipeline(PCA(8), LeastSquaresClassifier())
    grid = {"leastsquaresclassifier__l2": [0.01, 1e4]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, Y)
    assert search.best_params_ == {"leastsquaresclassifier__l2": 0.01}
    assert search.best_score_ > 0.85


@pytest.mark.parametrize(
    "convert", [pa.table, pl.from_pandas, lambda frame: dd.from_pandas(frame, npartitions=4)]
)
def test_frames_of_every_kind(convert):
    expected = LeastSquaresClassifier().fit(FRAME, "y").decision_function(FRAME)
    data, features = convert(FRAME), convert(FRAME.drop(columns="y"))
    for ours in (
        LeastSquaresClassifier().fit(data, "y"),
        LeastSquaresClassifier().fit(features, data["y"]),
        LeastSquaresClassifier().fit(features, FRAME.y.to_numpy()),
    ):
        scores = ours.decision_function(features)
        assert isinstance(scores, da.Array if isinstance(data, dd.DataFrame) else np.ndarray)
        assert_allclose(np.asarray(scores), expected, atol=1e-10)


def test_dask_arrays_with_any_chunks_known_or_not():
    x, y = da.from_array(X, chunks=(50, 4)), da.from_array(Y, chunks=50)
    keep = X[:, 0] < 13.5
    expected = LeastSquaresClassifier().fit(X[keep], Y[keep])
    unknown = x[x[:, 0] < 13.5]
    for labels in (y[x[:, 0] < 13.5], da.from_array(Y[keep], chunks=7), Y[keep]):
        ours = LeastSquaresClassifier().fit(unknown, labels)
        assert_allclose(ours.coef_, expected.coef_, atol=1e-10)
    assert list(ours.predict(unknown).compute()) == list(expected.predict(X[keep]))
    assert ours.predict(x).chunks == y.chunks
    with pytest.raises(DataError, match="rows"):
        LeastSquaresClassifier().fit(unknown, y)


def test_a_collection_that_changes_between_passes_is_refused():
    calls = []

    def shrinking(part):
        calls.append(len(part))
        return part[len(calls) :]

    numbers = dd.from_pandas(FRAME[["a", "b"]].assign(y=FRAME.a > 1), npartitions=1)
    with pytest.raises(DataError, match="changed between two passes"):
        LeastSquaresClassifier().fit(numbers.map_partitions(shrinking, meta=numbers), "y")


@pytest.mark.parametrize(
    "columns", [["distance", "dep_delay"], ["carrier", "air_time", "time_hour"]]
)
def test_to_dask_arrays_gives_the_direct_fit(flights, columns):
    data, label = read(flights).where("month <= 2").select(*columns, "arr_delay"), "arr_delay > 15"
    with pytest.warns(StreamclfWarning, match="1,946 rows have no label"):
        direct = LeastSquaresClassifier().fit(data, label)
    with pytest.warns(StreamclfWarning, match="1,946 rows have no label"):
        x, y = data.to_dask_arrays(label)
    assert len(x) == len(y) == direct.result_.rows
    assert_allclose(LeastSquaresClassifier().fit(x, y).coef_, direct.coef_, atol=1e-10)


def test_a_data_set_with_an_array_of_labels_and_an_active_client(tmp_path, cluster):
    data = read(write(FRAME, tmp_path / "data.parquet")).drop("y").where("a > 0")
    rows = FRAME[FRAME.a > 0]
    expected = LeastSquaresClassifier().fit(rows, "y")
    with Client(cluster) as client:
        ours = LeastSquaresClassifier().fit(data, rows.y)
        assert list(ours.predict(data).compute()) == list(expected.predict(rows))
        assert "summing" in client.run_on_scheduler(
            lambda dask_scheduler: [*dask_scheduler.task_prefixes]
        )
    assert_allclose(ours.coef_, expected.coef_, atol=1e-10)


def test_save_and_load(tmp_path):
    ours = LeastSquaresClassifier(l2=0.5, class_weight={"c01": 2}, embedding="ordinal").fit(
        FRAME, "y"
    )
    ours.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.get_params() == ours.get_params()
    assert (loaded.decision_function(FRAME) == ours.decision_function(FRAME)).all()
    with pytest.raises(UsageError, match="overwrite"):
        LeastSquaresClassifier().fit(FRAME, "y").save(tmp_path / "model")


@pytest.mark.parametrize("step", ["plain", "sorted", "shuffled"])
def test_a_dask_frame_and_its_series_stay_paired(tmp_path, step):
    frame = FRAME.assign(key=np.arange(len(FRAME)) % 7, **{f"x{j}": 0.5 for j in range(9)})
    for index in range(12):
        write(frame[index * 50 : index * 50 + 50], tmp_path / f"{index:02}.parquet")
    lazy = dd.read_parquet(tmp_path)
    lazy = {"plain": lazy, "sorted": lazy.sort_values("key"), "shuffled": lazy.shuffle("key")}[step]
    expected = LeastSquaresClassifier().fit(frame[["a", "b"]], frame.y, frame.w).coef_
    assert_allclose(LeastSquaresClassifier().fit(lazy[["a", "b"]], lazy.y, lazy.w).coef_, expected)
    if step == "plain":
        assert_allclose(
            LeastSquaresClassifier().fit(lazy[["a", "b"]], frame.y, lazy.w).coef_, expected
        )


def test_an_unreadable_column_matters_only_if_used():
    messy = FRAME.assign(note=[1, "a"] * 300)
    ours = LeastSquaresClassifier(exclude="note").fit(messy, "y")
    assert list(ours.predict(messy)) == list(ours.predict(FRAME))
    with pytest.raises(DataError, match="'note' cannot be read"):
        LeastSquaresClassifier().fit(messy, "y")
    with pytest.warns(StreamclfWarning, match="600 rows have a value of 'town'"):
        ours.predict(FRAME.assign(town="elsewhere"))
