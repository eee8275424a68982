"""Wide tables, rows of uneven length, and the limits that refusals name."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamclf as s
from streamclf.blocks.sparse import Sparse
from streamclf.jobs.evaluate.importance import ImportanceTask
from streamclf.rows.scan import Scan, batches_of
from streamclf.rows.selection import Selection
from streamclf.runtime.budget import MemoryBudget, parse_limit
from streamclf.runtime.runtime import RunOptions, start
from streamclf.sources.parquet import pages

pytestmark = pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")


def named_limit(refusal):
    return re.search(r"([\d.]+ [MGT]B) for a process", str(refusal.value))[1]


def read(path, limit):
    with start(RunOptions("threads", 1, limit)) as runtime:
        scan = Scan.open(Selection.of_paths([str(path)], None, None), runtime)
        shards = scan.shards(scan.selected, len(scan.selected))
        return [batch.table for batch in batches_of(shards)]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("needed", [51_234_567, 700_400_001, 12_340_000_000])
def test_a_named_limit_has_room_for_the_need_and_for_the_largest_batch(needed, threads):
    with pytest.raises(s.LimitError) as refusal:
        MemoryBudget(250_000_000 + 30_000_000 * threads, threads).require(needed, "It", "")
    task_bytes = MemoryBudget(parse_limit(named_limit(refusal)), threads).task_bytes
    assert needed <= task_bytes - task_bytes // 4 < 1.02 * needed


def test_a_fit_runs_within_the_limit_that_its_refusal_names():
    x, y = np.random.default_rng(0).standard_normal((1500, 1100)), np.arange(1500) % 2
    with pytest.raises(s.LimitError) as refusal:
        s.LDAClassifier(memory_limit="290MB", workers=1).fit(x, y)
    assert s.LDAClassifier(memory_limit=named_limit(refusal), workers=1).fit(x, y).score(x, y) > 0.8


def test_a_large_footer_is_refused_with_a_limit_that_reads_it(tmp_path):
    table = pa.table({f"x{n}": np.arange(60.0) + n for n in range(300)})
    pq.write_table(table, path := tmp_path / "d.parquet", row_group_size=1)
    with pytest.raises(s.LimitError, match="footer of") as refusal:
        read(path, "275MB")
    assert pa.Table.from_batches(read(path, named_limit(refusal))) == table


def test_a_wide_row_group_is_read_in_stripes(tmp_path, monkeypatch):
    x = np.random.default_rng(0).standard_normal((500, 4001))
    table = pa.table({f"x{n}": column for n, column in enumerate(x)})
    pq.write_table(table, path := tmp_path / "d.parquet")
    stripes, decode = [], pages.column_by_column
    monkeypatch.setattr(pages, "column_by_column", lambda *a: stripes.append(a[-1]) or decode(*a))
    batches = read(path, "280MB")
    assert pa.Table.from_batches(batches) == table
    assert 8 * 500 * stripes[0] < 10e6
    assert all(batch.get_total_buffer_size() < 2 * batch.nbytes for batch in batches)


@pytest.mark.parametrize("long", [[7] * 10_000, "some words " * 5000], ids=["list", "text"])
def test_long_rows_among_short_ones_come_in_small_batches(tmp_path, long):
    values = [long[:1]] * 5000 + [long[n:] for n in range(150)] + [long[:1]] * 5000
    pq.write_table(pa.table({"v": values}), path := tmp_path / "d.parquet", write_batch_size=4)
    batches = read(path, "280MB")
    assert pa.Table.from_batches(batches)["v"].to_pylist() == values
    assert max(batch.nbytes for batch in batches) < 3e6


def test_pairs_of_slots_are_summed_for_rows_too_long_to_pair_entry_by_entry():
    random, counts = np.random.default_rng(0), np.array([400_000, 0, 3])
    slots = random.integers(9, size=counts.sum(), dtype=np.int32)
    block = Sparse.of(counts, slots, random.random(len(slots), np.float32), 9)
    weights, found = np.array([0.5, 1, 2]), np.zeros((9, 11))
    block.add_pairs(np.array([[1, 0, -1]], np.int32), weights, found)
    x = np.zeros((3, 9))
    np.add.at(x, (np.arange(3).repeat(counts), slots), block.values)
    np.testing.assert_allclose(found, x.T * weights @ np.c_[[[0, 1], [1, 0], [0, 0]], x])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(
    "kind",
    [s.LogisticClassifier, s.NaiveBayesClassifier, s.LDAClassifier, s.LeastSquaresClassifier],
)
def test_importance_from_one_columns_terms_is_that_from_scoring_again(
    monkeypatch, kind, calibrated, classes
):
    def rows(seed):
        random, y = np.random.default_rng(seed), np.arange(400) % classes
        a, b = random.standard_normal((2, 400)) * (1 + y / 2) + y + 5
        site = (y + random.integers(3, size=400)).astype(str)
        return pa.table({"a": pa.array(a, mask=b > 7), "site": site, "b": b, "y": y})

    model = kind(standardize=classes == 2).fit(rows(0), "y")
    model = model.decide(rows(1), calibrate=True) if calibrated else model
    quick = model.evaluate(rows(2), importance=True).importance
    monkeypatch.setattr(ImportanceTask, "_form", None)
    assert quick == pytest.approx(model.evaluate(rows(2), importance=True).importance)
