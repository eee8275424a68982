import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from streamclf import DataError, LeastSquaresClassifier, LimitError, UsageError, read
from streamclf.outputs import partitioning, publishing
from tests.sources import reading

pytestmark = pytest.mark.filterwarnings("ignore")
RNG = np.random.default_rng(0)
TABLE = pa.table(
    {
        "id": np.arange(300),
        "x": (X := RNG.normal(size=300)),
        "y": X > 0,
        "town": RNG.choice(np.array(["a b", "../é=%", "", None]), 300),
        "month": RNG.choice(["09", "10"], 300),
    }
)
MODEL = LeastSquaresClassifier(features="x").fit(TABLE, "y")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("held_bytes", [1, 1 << 20])
def test_other_readers_get_every_row_back(held_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "_MOST_HELD_BYTES", held_bytes)
    pq.write_to_dataset(TABLE, tmp_path / "data", ["month"])
    out, keys = tmp_path / "out", "month,town,prediction"
    MODEL.predict_to(tmp_path / "data", out, keep="id,town", partition_by=keys)
    assert sorted(path.name for path in out.glob("month=*")) == ["month=09", "month=10"]
    expected = [TABLE["town"].to_pylist(), MODEL.predict(TABLE).tolist()]
    for table in (
        duckdb.sql(f"FROM '{out}/*/*/*/*.parquet'").to_arrow_table(),
        ds.dataset(out, partitioning="hive").to_table(),
    ):
        found = table.sort_by("id").to_pydict()
        assert [found["town"], [str(v).lower() == "true" for v in found["prediction"]]] == expected
    assert sorted(reading.read(reading.catalog_of(out))["id"]) == list(range(300))
    next(out.rglob("*.parquet")).unlink()
    with pytest.raises(DataError, match="lacks"):
        reading.catalog_of(out)


def test_an_output_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    MODEL.predict_to(TABLE, out := tmp_path / "out", partition_by="town")
    before, move, moved = files_in(out), publishing._move, []

    def dying(source, target):
        moved.append(move(source, target))
        if len(moved) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(publishing, "_move", dying)
    with pytest.raises(KeyboardInterrupt):
        MODEL.predict_to(TABLE, out, partition_by="month", overwrite=True)
    assert files_in(out) == before
    MODEL.predict_to(TABLE, out, partition_by="month", overwrite=True)
    assert sorted(path.name for path in out.glob("*=*")) == ["month=09", "month=10"]


def test_no_rows_and_refusals(tmp_path, monkeypatch):
    data = read(reading.write(tmp_path / "data", TABLE)).where("x * x < 0")
    assert MODEL.predict_to(data, tmp_path / "none", partition_by="town").rows == 0
    assert pq.read_table(tmp_path / "none").column_names == ["prediction"]
    monkeypatch.setattr(partitioning, "MOST_FOLDERS", 99)
    odd = TABLE.append_column("long", [["é" * 50] * 300]).append_column("list", [[[1]] * 300])
    for name, key, error, message in (
        ("out", "twon", DataError, "Did you mean 'town'"),
        ("out", "id", LimitError, "over 99 folders"),
        ("out", "long", DataError, "too long"),
        ("out", "list", UsageError, "cannot name folders"),
        ("out", "prediction", UsageError, "no column"),
        ("out.zarr", "town", UsageError, "folders of Parquet"),
    ):
        with pytest.raises(error, match=message):
            MODEL.predict_to(odd, tmp_path / name, partition_by=key)
        assert not (tmp_path / name).exists()
