import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.neighbors import NearestNeighbors

from streamclf import KNNClassifier, load, read
from streamclf.models.knn.store.collection import ForgottenRows

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 400


def day_rows(day, seed=0):
    """Each day lies apart from most others, and the first has a class of its own."""
    rng = np.random.default_rng([day, seed])
    points = rng.normal(size=(ROWS, 4)) + 3 * day
    y = rng.choice(["a", "b", "gone"][: 2 + (day == 0)], ROWS)
    ids = [f"row-{day}-{seed}-{number}" for number in range(ROWS)]
    return pa.table({"x": list(points), "y": y, "id": ids})


def write(lake, day, seed=0):
    (lake / f"day={day}").mkdir(parents=True, exist_ok=True)
    pq.write_table(day_rows(day, seed), lake / f"day={day}/a")


def test_forgotten_rows_are_a_list_with_rows_taken_out():
    rng, forgotten, numbers = np.random.default_rng(0), ForgottenRows(), list(range(200))
    for _ in range(12):
        start, stop = (first := int(rng.integers(len(numbers) - 9))), first + int(rng.integers(9))
        del numbers[start:stop]
        forgotten = forgotten.extended(ForgottenRows.of([(start, stop)]))
        assert np.flatnonzero(~forgotten.contains(np.arange(200))).tolist() == numbers
        assert forgotten.renumbered(np.array(numbers)).tolist() == list(range(len(numbers)))


@pytest.mark.parametrize(("index", "recall"), [("exact", 1), ("cells", 0.93)])
def test_it_answers_from_the_rows_that_remain(index, recall, tmp_path):
    lake, folder = tmp_path / "lake", tmp_path / "model"
    for day in range(7):
        write(lake, day)
    options = {"features": "x", "id": "id", "k": 5, "index": index, "partition_rows": 300}
    KNNClassifier(**options).fit(read(lake).where("day <= 4"), "y").save(folder)
    queries = pa.concat_tables([day_rows(day, 9)[:30] for day in range(7)])
    phi = load(folder).transform(queries)

    def synced(where, tables):
        before = load(folder)._model.predictor.partitions.sets[0]
        (model := load(folder)).update(read(lake).where(where), sync=True).save(
            folder, overwrite=True
        )
        model, rows = load(folder), pa.concat_tables(tables)
        np.testing.assert_array_equal(model.transform(queries), phi)
        nearest = NearestNeighbors(n_neighbors=5).fit(model.transform(rows)).kneighbors(phi)[1]
        model.predict_to(queries, tmp_path / "out", neighbors=True, overwrite=True)
        found = pq.read_table(tmp_path / "out")["neighbor_ids"].to_pylist()
        ids = rows["id"].to_numpy()
        assert {each for some in found for each in some} <= set(ids)
        hits = np.array([np.isin(ids[a], b) for a, b in zip(nearest, found, strict=True)])
        days = [int(each.split("-")[1]) for each in ids]  # the recall is for queries like the rows
        assert hits.reshape(7, -1)[min(days) : max(days) + 1].mean() >= recall
        after = model._model.predictor.partitions.sets[0]
        return model, len({p.identity for p in before.parts} & {p.identity for p in after.parts})

    model, untouched = synced("1 <= day <= 5", map(day_rows, range(1, 6)))
    assert (model.result_.forgotten_rows, model.result_.new_rows) == (ROWS, ROWS)
    assert (list(model.classes_), untouched >= 4) == (["a", "b"], True)
    stored = b"".join(path.read_bytes() for path in folder.rglob("*.*"))
    assert (b"row-0-" in stored, b"gone" in stored, b"row-1-" in stored) == (False, False, True)
    load(folder).update(read(lake).where("day == 6")).save(folder, overwrite=True)
    write(lake, 3, seed=1)
    synced("day >= 2", [day_rows(day, int(day == 3)) for day in range(2, 7)])
    synced("day == 4", [day_rows(4)])
    synced("day == 0", [day_rows(0)])
