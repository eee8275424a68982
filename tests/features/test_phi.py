"""What each kind of column becomes."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from streamclf import DataError, LeastSquaresClassifier, LimitError, StreamclfWarning, load
from streamclf.features.steps import levels

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
Y = [0, 1, 0, 1]


def fit(columns, y=Y, **options):
    return LeastSquaresClassifier(**options).fit(pa.table(columns), y)


def encoded(estimator, columns):
    phi = estimator._model.encoder
    raw, unseen = phi.layout.extract(pa.record_batch(columns), str)
    return phi.encode(raw).to_dense(), unseen


def names(estimator):
    return list(estimator.get_feature_names_out())


def test_numbers_are_filled_then_standardised():
    columns = {
        "n": [1, None, 3, 8],
        "flag": [True, False, True, True],
        "price": [Decimal("1.5"), Decimal("2.5"), Decimal("1.5"), Decimal("2.5")],
        "still": [0.1] * 4,
    }
    ours = fit(columns)
    assert names(ours) == ["n", "flag", "price", "still", "n is null"]
    x = encoded(ours, columns | {"still": [7.0] * 4})[0]
    assert_allclose(x[:, 0], (np.array([1, 4, 3, 8]) - 4) / np.std([1, 4, 3, 8]))
    assert_allclose(x[:, 1], (np.array([1, 0, 1, 1]) - 0.75) / np.std([1, 0, 1, 1]))
    assert x[:, 2:].tolist() == [[-1, 0, 0], [1, 0, 1], [-1, 0, 0], [1, 0, 0]]


def test_a_first_null_after_training_takes_the_mean():
    ours = fit({"n": [1.0, 2, 3, 6]}, standardize=False)
    assert encoded(ours, {"n": [None, np.nan, 5.0]})[0].tolist() == [[3], [3], [5]]


def test_rare_levels_pool_and_ties_go_by_value():
    ours = fit({"n": [10, 9, 7, 7, 100, None]}, [0, 1] * 3, categorical="n", max_levels=2)
    assert names(ours) == ["n=7", "n=9", "n=(other)"]
    x, unseen = encoded(ours, {"n": [9.0, 10.0, 3.5, None]})
    assert x.argmax(axis=1).tolist() == [1, 2, 2, 2]
    assert unseen == {"n": 3}


def test_an_unseen_level_is_all_zeros_and_counted():
    ours = fit({"s": ["a", "b", None, "a"]})
    assert names(ours) == ["s=a", "s=b", "s=(null)"]
    x, unseen = encoded(ours, {"s": pa.array(["z", None, "b"]).dictionary_encode()})
    assert x.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert unseen == {"s": 1}


def test_timestamps_are_read_in_their_own_zone():
    instants = [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in (2, 2, 14, 14)]
    zoned = pa.array(instants, pa.timestamp("ms", "America/New_York"))
    ours = fit({"t": zoned, "d": [date(2024, 3, 5)] * 4}, time_parts="month,weekday,hour")
    assert names(ours) == [
        *("t.month=1", "t.month=12", "t.weekday=Mon", "t.weekday=Sun", "t.hour=9", "t.hour=21"),
        *("d.month=3", "d.weekday=Tue"),
    ]
    in_utc = {"t": pa.array(instants), "d": [date(2024, 3, 5)] * 4}
    assert encoded(ours, in_utc)[0][0].tolist() == [0, 1, 0, 1, 0, 1, 1, 1]


def test_vectors_and_structs_are_flattened():
    vectors = pa.array([[9, 9], [1, 2], None, [3, None], [5, 6]], pa.list_(pa.int8()))[1:]
    structs = [{"n": 1.0, "s": "a"}, {"n": 2.0, "s": "b"}, None, {"n": 3.0, "s": "a"}]
    ours = fit({"v": vectors, "o": structs}, standardize=False)
    assert names(ours)[:3] == ["v[0]", "v[1]", "o.n"]
    assert_allclose(ours._model.encoder.scaling.fill, [3, 4, 2])
    with pytest.raises(DataError, match=r"vector of 3 numbers at row 1 .* 2 are expected"):
        ours.predict(pa.table({"v": [[1, 2], [1, 2, 3]], "o": structs[:2]}))


def test_meaningless_columns_are_left_out_unless_named():
    columns = {
        "x": [1.0, 2, 3, 4],
        "id": ["a", "b", "c", "d"],
        "ragged": [[1], [1, 2], [], [3]],
        "blob": [b"\xff", b"b", b"b", b"c"],
    }
    with pytest.warns(StreamclfWarning, match="'id' is left out: it looks like an identifier"):
        ours = fit(columns, max_levels=3)
    assert names(ours) == ["x"]
    assert set(ours.result_.left_out) == {"id", "ragged", "blob"}
    assert len(names(fit(columns, features="id,blob", max_levels=3))) == 7
    with pytest.raises(DataError, match="'ragged' cannot be a feature"):
        fit(columns, features="x,ragged")


def test_counting_distinct_values_is_bounded(monkeypatch):
    monkeypatch.setattr(levels, "IDENTIFIER_VALUES", 2)
    monkeypatch.setattr(levels, "MAX_DISTINCT", 3)
    columns = {"x": [1.0, 2, 3, 4], "id": ["a", "b", "c", "d"]}
    assert names(fit(columns)) == ["x"]
    with pytest.raises(LimitError, match="'id' has over 3 distinct"):
        fit(columns, features="id")


def test_columns_bind_by_name():
    ours = fit({"a": [1.0, 2, 3, 9], "b": [4.0, 1, 2, 2]})
    expected = ours.decision_function(pa.table({"a": [5.0], "b": [1.0]}))
    assert ours.decision_function(pa.table({"z": ["?"], "b": [1], "a": [5]})) == expected
    with pytest.raises(DataError, match="no column 'b'"):
        ours.predict(pa.table({"a": [5.0]}))
    with pytest.raises(DataError, match="'b' has the type string"):
        ours.predict(pa.table({"a": [5.0], "b": ["1"]}))


@pytest.mark.parametrize(
    "labels",
    [
        pa.array([10, 9], pa.int16()),
        pa.array([2**63 + 1, 2**63], pa.uint64()),
        pa.array([True, False]),
        pa.array([2.5, -0.0], pa.float32()),
        pa.array(["é", "z"], pa.string_view()),
        pa.array([b"\xff", b"a"]),
        pa.array([date(2024, 2, 1), date(2024, 1, 1)]),
        pa.array([datetime(2024, 2, 1), datetime(2024, 1, 1)], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([Decimal("10.00"), Decimal("9.50")]),
    ],
    ids=lambda labels: str(labels.type),
)
def test_classes_keep_their_type_through_storage(tmp_path, labels):
    import pyarrow.parquet as pq

    table = pa.table({"x": [0.0, 1.0], "y": labels})
    LeastSquaresClassifier().fit(table, "y").save(tmp_path / "model")
    ours = load(tmp_path / "model")
    assert list(ours.decision_function(table) > 0) == [True, False]  # sorted by value
    ours.predict_to(table, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["prediction"].combine_chunks() == labels


def test_label_conditions_drop_null_operands_unless_they_test_for_them():
    table = pa.table({"x": [1.0, 2, 3, 4], "p": [5, None, 0, 0], "q": [0.0, 9, np.nan, 0]})
    either = LeastSquaresClassifier().fit(table, "p > 1 or q > 1")
    assert (either.result_.rows, either.result_.dropped) == (2, {"null_label": 2})
    assert names(either) == ["x"]
    absent = LeastSquaresClassifier().fit(table, "p is None")
    assert absent.result_.class_counts == {"false": 3, "true": 1}
