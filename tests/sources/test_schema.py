import pyarrow as pa
import pytest

from streamclf.errors import DataError
from streamclf.sources.contract import Column
from streamclf.sources.schema import columns_of, project


def test_leaves_are_listed_and_are_null_where_their_struct_is():
    inner = pa.StructArray.from_arrays([pa.array([1, 2])], ["c.d"])
    outer = pa.StructArray.from_arrays([inner], ["b"], mask=pa.array([False, True]))
    table = pa.record_batch({"a": outer})
    columns = columns_of(table.schema)
    assert [(each.name, each.parent) for each in columns.values()] == [
        ("a", None),
        ("a.b.c.d", "a"),
    ]
    assert project(table, [columns["a.b.c.d"]]).to_pydict() == {"a.b.c.d": [1, None]}
    assert project(table, []).num_rows == 2


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["a", None, "b"], pa.string_view()),
        pa.DictionaryArray.from_arrays(
            pa.array([1, None, 0], pa.uint32()), pa.array(["a", "b"], pa.string_view())
        ),
        pa.array([{"s": "a"}, None, {"s": "b"}], pa.struct({"s": pa.string_view()})),
        pa.array([[1], None, [2, 3]], pa.list_view(pa.int8())),
        pa.ListViewArray.from_arrays([2, 0, 1], [1, 2, 2], [1, 2, 3]),
        pa.array([{"v": [1]}, None, {"v": None}], pa.struct({"v": pa.list_view(pa.int8())})),
        pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]),
    ],
)
def test_any_projected_column_can_be_filtered(array):
    table = pa.record_batch({"x": array})
    projected = project(table, [columns_of(table.schema)["x"]])
    projected.validate(full=True)
    assert projected.filter([True, False, True])["x"].to_pylist() == array.to_pylist()[::2]


def test_a_lossy_cast_or_a_missing_column_is_an_error():
    table = pa.record_batch({"x": [1.5]})
    with pytest.raises(DataError, match="'x' holds double"):
        project(table, [Column("x", pa.int64())])
    with pytest.raises(DataError, match="'y' is missing"):
        project(table, [Column("y", pa.int64())])
