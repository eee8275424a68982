import os
import pickle
import random
import shutil

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamclf.errors import DataError, LimitError
from streamclf.expressions.expression import parse
from tests.expressions.random_conditions import random_condition, random_table
from tests.sources.reading import batches_of, catalog_of, read, shards_of, write


@pytest.mark.parametrize("seed", range(12))
def test_each_row_comes_once_and_knows_its_place_however_the_data_is_cut(tmp_path, seed):
    draw = random.Random(seed)
    sizes = [draw.choice([0, 1, 7, 300]) for _ in range(draw.choice([3, 20]))]
    for file, size in enumerate(sizes):
        columns = {"row": np.arange(size), "third": np.arange(size) % 3}
        write(tmp_path / f"file={file:02}/a", columns, row_group_size=draw.choice([5, 64, 999]))
    first_rows = draw.choice([None, {file: draw.randint(0, 9) for file in range(0, len(sizes), 2)}])
    options = {
        "batch_rows": draw.choice([9, 50, 9999]),
        "shard_bytes": draw.choice([1, 2000, 1 << 20]),
        "shard_rows": draw.choice([None, 40]),
        "first_rows": first_rows,
    }
    catalog = catalog_of(tmp_path)
    starts = first_rows or dict.fromkeys(range(len(sizes)), 0)
    expected = [
        (f, row) for f, first in starts.items() for row in range(first, sizes[f]) if row % 3
    ]
    for columns in (["file", "row"], ["file"], []):
        batches = batches_of(catalog, columns, "third != 0", **options)
        places = [
            pair for b in batches for pair in zip(b.file_indices(), b.row_numbers(), strict=True)
        ]
        assert places == expected
        assert all(0 < b.table.num_rows == len(b) <= options["batch_rows"] for b in batches)
    found = read(catalog, ["file", "row"], "third != 0", **options)
    assert list(zip(found["file"], found["row"], strict=True)) == expected
    shards = shards_of(catalog, [], **options)
    assert all(shard.rows <= (options["shard_rows"] or 9999) for shard in shards)
    assert sum(len(b) for s in shards for b in s.batches()) == sum(s.rows for s in shards)


def by_duckdb(table, path):
    connection = duckdb.connect()
    connection.register("given", table)
    connection.sql(f"copy given to '{path}' (format parquet)")


@pytest.mark.parametrize(
    "writer",
    [pq.write_table, by_duckdb, lambda table, path: pl.from_arrow(table).write_parquet(path)],
    ids=["pyarrow", "duckdb", "polars"],
)
def test_pruning_never_loses_a_row(tmp_path, writer):
    table = random_table(120, seed=1).append_column("n", pa.array(range(120)))
    for start in range(0, 120, 5):
        writer(table.slice(start, 5), tmp_path / f"{start:03}.parquet")
    catalog, draw, pruned = catalog_of(tmp_path), random.Random(1), 0
    for _ in range(80):
        where = random_condition(draw)
        expected = np.flatnonzero(parse(where).mask(table.to_batches()[0])).tolist()
        assert read(catalog, ["n"], where)["n"] == expected, where
        pruned += 120 - sum(shard.rows for shard in shards_of(catalog, [], where))
    assert pruned > 80 * 120 / 4


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("k == 1", 100),
        ("n >= 95", 20),
        ("not n < 90 and k in [2]", 10),
        ("k == 1 or n < 10", 110),
        ("f == 0.1", 200),
        ("s.word > 'w89'", 20),
        ("n is None", 0),
        ("False", 0),
    ],
)
def test_keys_and_statistics_rule_out_row_groups(tmp_path, where, rows):
    words = [{"word": f"w{n:02}"} for n in range(100)]
    columns = {"n": range(100), "f": np.full(100, 0.1, np.float32), "s": words}
    for key in (1, 2):
        write(tmp_path / f"k={key}/a.parquet", columns, row_group_size=10)
    assert sum(shard.rows for shard in shards_of(catalog_of(tmp_path), ["n"], where)) == rows


def test_a_file_without_statistics_is_still_filtered(tmp_path):
    path = write(tmp_path / "a", {"n": [1, None, 3]}, write_statistics=False, row_group_size=1)
    assert read(catalog_of(path), where="n > 1 or n is None") == {"n": [None, 3]}


def test_tiny_files_share_batches_and_small_shards(tmp_path):
    for number in range(300):
        write(tmp_path / f"{number:03}.parquet", {"n": [number]})
    shards = shards_of(catalog_of(tmp_path))
    assert [len(batch) for shard in shards for batch in shard.batches()] == [256, 44]
    assert len(pickle.dumps(shards[0])) < 256 * (200 + len(str(tmp_path)))


def test_one_giant_row_group_is_read_in_bounded_memory(tmp_path):
    rows = 1_000_000
    numbers = np.random.default_rng(0).integers(2**62, size=rows)
    columns = {"x": numbers, "id": pa.array(numbers).cast(pa.string())}
    columns["word"] = pa.array(numbers % 5).cast(pa.string())
    catalog = catalog_of(write(tmp_path / "a", columns, row_group_size=rows))
    (shard,) = shards_of(catalog, batch_bytes=1 << 20)
    before, peak, seen = pa.total_allocated_bytes(), 0, 0
    for batch in shard.batches():
        peak, seen = max(peak, pa.total_allocated_bytes() - before), seen + len(batch)
        assert batch.table.nbytes < 1.2 * (1 << 20)
        assert [pa.types.is_dictionary(kind) for kind in batch.table.schema.types] == [0, 0, 1]
    assert seen == rows
    assert peak < catalog.decoded_bytes(list(columns)) / 3


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.json_()])
def test_repeated_text_is_read_as_a_dictionary_where_it_can_be(tmp_path, kind):
    words = ["1", "2", None] * 1000
    columns = {"x": pa.array(words, kind), "s": [{"y": word} for word in words]}
    catalog = catalog_of(write(tmp_path / "a", columns, row_group_size=2500))
    assert read(catalog, ["x", "s", "s.y"]) == {**columns, "x": words, "s.y": words}
    first = batches_of(catalog, ["x"], batch_rows=2500)[0].table["x"]
    assert pa.types.is_dictionary(first.type) == (kind != pa.json_())


def test_more_pages_than_memory_holds_are_refused(tmp_path):
    numbers = np.random.default_rng(0).random((50, 20_000))
    catalog = catalog_of(write(tmp_path / "a", {f"x{n}": each for n, each in enumerate(numbers)}))
    assert batches_of(catalog, memory=8_000_000)
    with pytest.raises(LimitError, match=r"50 columns of .*smaller row groups"):
        batches_of(catalog, memory=2_000_000)


def test_files_that_are_all_empty_have_columns_and_no_shards(tmp_path):
    write(tmp_path / "k=1/a", {"n": pa.array([], pa.int8())})
    pq.ParquetWriter(tmp_path / "k=1/b", pa.schema({"n": pa.float64()})).close()
    assert read(catalog_of(tmp_path), where="n > 0 or k > 0") == {"n": [], "k": []}


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    path = write(tmp_path / "a.parquet", {"n": range(1000)}, **options)
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    with pytest.raises(DataError, match=r"a\.parquet is damaged.*checksum"):
        read(catalog_of(path))


@pytest.mark.parametrize("rows", [10, 100_000])
@pytest.mark.parametrize("change", ["rewrite", "cut", "remove"])
def test_a_file_that_changes_after_its_footer_was_read_is_refused(tmp_path, rows, change):
    options = {"compression": None, "use_dictionary": False}
    path = write(tmp_path / "a.parquet", {"n": np.arange(rows)}, **options)
    os.utime(path, (1, 1))
    catalog = catalog_of(path)
    if change == "rewrite":  # which keeps the size and the footer
        write(path, {"n": np.arange(rows)[::-1]}, **options)
    elif change == "cut":
        os.truncate(path, 50)
    else:
        path.unlink()
    for where in (None, "n > 1"):
        with pytest.raises(DataError, match=r"a\.parquet was changed or removed"):
            read(catalog, where=where)


def test_a_file_that_changes_in_the_middle_of_a_shard_is_refused(tmp_path):
    path = write(tmp_path / "a.parquet", {"n": np.arange(100_000)})
    os.utime(path, (1, 1))
    batches = shards_of(catalog_of(path), batch_rows=1000)[0].batches()
    next(batches)
    write(path, {"n": np.arange(100_000)[::-1]})
    with pytest.raises(DataError, match="was changed"):
        list(batches)


def test_a_copy_keeps_its_fingerprint_and_row_identities(tmp_path):
    os.utime(write(tmp_path / "a", {"n": [1, 2]}), (1, 1))
    shutil.copyfile(tmp_path / "a", tmp_path / "b")
    write(tmp_path / "c", {"n": [1, 3]})
    catalog = catalog_of(tmp_path)
    first, copy, other = catalog.files
    assert first.fingerprint == copy.fingerprint != other.fingerprint
    assert first.stamp != copy.stamp
    identities = batches_of(catalog)[0].identities().tolist()
    assert identities[:2] == identities[2:4]
    assert len(set(identities)) == 4


def test_a_footer_longer_than_the_first_read(tmp_path):
    columns = {f"column number {n}": [n] for n in range(1000)}
    assert read(catalog_of(write(tmp_path / "a", columns))) == columns


@pytest.mark.parametrize(
    ("nested", "options"),
    [
        (False, {}),  # read as a dictionary
        (False, {"row_group_size": 1500}),  # too few rows for that
        (True, {}),
        (False, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
        (False, {"use_dictionary": False, "compression": "zstd", "write_batch_size": 16}),
    ],
)
def test_batches_are_cut_by_what_text_decodes_to(tmp_path, nested, options):
    texts = [None] * 1500 + ["x" * 10_000 + str(row % 3) for row in range(1500)]
    texts = [[text] for text in texts] if nested else texts
    catalog = catalog_of(write(tmp_path / "a", {"doc": texts}, **options))
    batches = batches_of(catalog, batch_bytes=1 << 20, memory=16 << 20)
    columns = [batch.table["doc"].to_pylist() for batch in batches]
    assert [text for column in columns for text in column] == texts
    assert max(pa.array(column).nbytes for column in columns) < 2.2 * (1 << 20)
    assert np.concatenate([batch.row_numbers() for batch in batches]).tolist() == [*range(3000)]


@pytest.mark.parametrize("dictionary", [False, True])
def test_a_page_that_a_task_cannot_hold_is_refused(tmp_path, dictionary):
    columns = {"doc": [f"{row:010000}" for row in range(1000)]}
    options = {"use_dictionary": dictionary, "dictionary_pagesize_limit": 1 << 30}
    catalog = catalog_of(write(tmp_path / "a", columns, data_page_size=1 << 30, **options))
    assert batches_of(catalog, memory=50_000_000)
    with pytest.raises(LimitError, match=r"large pages of column 'doc'.*--exclude"):
        batches_of(catalog, memory=8_000_000)


def test_a_wide_short_row_group_is_read_whole_where_its_pages_would_not_fit(tmp_path):
    numbers = np.random.default_rng(0).random((70, 2000))
    columns = {f"x{n}": each.tolist() for n, each in enumerate(numbers)}
    columns["s"] = [{"a": row, "b": row / 2} for row in range(2000)]
    catalog = catalog_of(write(tmp_path / "a", columns))
    batches = batches_of(catalog, list(columns), memory=2_000_000, batch_rows=300)
    assert max(map(len, batches)) <= 300
    assert pa.Table.from_batches([batch.table for batch in batches]).to_pydict() == columns
