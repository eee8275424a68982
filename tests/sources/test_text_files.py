import gc
import gzip
import json
from datetime import UTC, date, datetime

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamclf import DataError, UsageError
from streamclf.sources.contract import AsFitted
from streamclf.sources.opening import open_files
from streamclf.sources.text import conversion
from tests.sources.reading import catalog_of, mapper, read, shards_of, write

ROWS = {"n": [1, 2], "city": ["Oslo", "Saint, Lô"], "x": [0.5, 1234.25]}
PLAIN = 'n,city,x\n1,Oslo,0.5\n2,"Saint, Lô",1234.25\n'


@pytest.fixture
def saved(tmp_path):
    def save(text, name="a.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.fixture
def short_sample(monkeypatch):
    """Types are first tried from 200 rows."""
    monkeypatch.setattr(conversion, "_SAMPLE_CELLS", 1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.CSV", "\ufeffn;city;x\r\n1;Oslo;0,5\r\n  \n2;Saint, Lô;1.234,25"),
        ("a[1].tsv", "n \tcity\tx\r1\t Oslo \t$0.50\r2\tSaint, Lô\t$1,234.25\r"),
        ("a.csv.gz", gzip.compress(PLAIN.encode(), mtime=0)),
        ("a.csv.zst", pa.compress(PLAIN.encode(), "zstd", asbytes=True)),
        ("a.jsonl", '{"n":1,"city":"Oslo","x":0.5}\n\n{"x":"1234.25","n":2,"city":"Saint, Lô"}'),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_table_reads_the_same_however_it_was_saved(saved, name, text):
    assert read(catalog_of(saved(text, name))) == ROWS


def test_titles_and_empty_rows_are_skipped_and_counted(saved):
    catalog = catalog_of(saved(f'"Sales\nin May",,\n,,\n{PLAIN},,\n,,\n'))
    assert read(catalog) == ROWS
    above, empty = catalog.warnings
    assert above.startswith("Skipped 2 line(s) above")
    assert empty.startswith("Skipped 2 row(s) with no values")


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("0,1,yes\n5,NA,yes\n", ["column0", "column1", "column2"], 2),
        ("1,5;2\n3,5;4\n", ["column0", "column1"], 2),
        ("land,2019,2020\nNO,1,2\n", ["land", "2019", "2020"], 1),
        ("note\nfine; thanks\nbad\n", ["note"], 2),
    ],
)
def test_a_header_is_told_from_a_row(saved, text, names, rows):
    catalog = catalog_of(saved(text))
    assert (list(catalog.columns), catalog.files[0].rows) == (names, rows)


def test_each_column_gets_the_type_that_its_texts_mean(saved):
    columns = {
        "count": (["3", "NA", "?"], [3, None, None]),
        "zip": (["00501", "10001", ""], ["00501", "10001", None]),
        "long": (["1" * 20, "2", "3"], ["1" * 20, "2", "3"]),
        "exact": ([str(2**63 - 1), "2", "-3"], [2**63 - 1, 2, -3]),
        "answer": (["yes", "no", "NA"], ["yes", "no", "NA"]),
        "flag": (["True", "FALSE", ""], [True, False, None]),
        "month": (["2024_01", "2024_02", ""], ["2024_01", "2024_02", None]),
        "comma": (["1,5", "#N/A", "2"], [1.5, None, 2]),
        "grouped": (["1.234", "5", "6"], [1234, 5, 6]),
        "day": (["01/02/2024", "13/02/2024", ""], [date(2024, 2, 1), date(2024, 2, 13), None]),
        "us": (["1/2/24", "2/13/24", ""], [date(2024, 1, 2), date(2024, 2, 13), None]),
        "at": (
            ["2024-01-01T10:00:00+01:00", "", ""],
            [datetime(2024, 1, 1, 9, tzinfo=UTC), *[None] * 2],
        ),
    }
    text = pd.DataFrame({name: texts for name, (texts, _) in columns.items()}).to_csv(sep=";")
    catalog = catalog_of(saved(text))
    assert read(catalog, columns) == {name: values for name, (_, values) in columns.items()}
    assert catalog.columns["column0"].is_index
    assert not catalog.warnings


def test_values_after_the_sample_decide_types_too(saved, short_sample):
    text = "a,b,c,d,e\n" + "1,10001,,01/02/2024,x\n" * 2100 + '2.5,00501,7,01/13/2024,"y,\nz"\n'
    found = read(catalog_of(saved(text)))
    assert [(values[0], values[-1]) for values in found.values()] == [
        (1, 2.5),
        ("10001", "00501"),
        (None, 7),
        (date(2024, 1, 2), date(2024, 1, 13)),
        ("x", "y,\nz"),
    ]


def test_json_keeps_nested_values_and_late_keys(saved):
    lines = '{"v":[1,2.5],"s":{"k":"a"}}\n' * 21_000 + '{"v":[3,4],"late":true}\n'
    found = read(catalog_of(saved(lines, "a.ndjson")), ["v", "s.k", "late"])
    assert [values[-2:] for values in found.values()] == [
        [[1, 2.5], [3, 4]],
        ["a", None],
        [None, True],
    ]


def test_a_column_that_is_text_in_one_file_is_text_in_all(saved, tmp_path):
    saved("zip,x\n10001,1\n", "day=1/a.csv")
    saved("zip,x\n00501,2.5\n", "day=2/a.csv")
    saved("About", "README.md")
    catalog = catalog_of(tmp_path)
    assert read(catalog) == {"zip": ["10001", "00501"], "x": [1, 2.5], "day": [1, 2]}
    assert read(catalog, ["zip"], "x > 2") == {"zip": ["00501"]}


def test_columns_are_read_as_a_model_knows_them(saved):
    path, fitted = saved("CODE,n,x\n7,08,many\n"), AsFitted(["code"], columns=["code", "n", "x"])
    catalog = open_files([str(path)], mapper, fitted)
    assert read(catalog, ["code", "n"]) == {"code": ["7"], "n": [8]}
    with pytest.raises(DataError, match=r"'x' of .*a.csv holds 'many' in data row 1"):
        read(catalog, ["x"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", PLAIN + "3,Rome\n4,Bern,1\n", "number 4, '3,Rome', with no cell for column 3"),
        ("a.csv", PLAIN + "3,Rome,1,5\n", "number 4, '3,Rome,1,5', with more cells"),
        ("a.csv", PLAIN.encode("cp1252"), "is not UTF-8 text.*--encoding"),
        ("a.csv", "", "is empty"),
        ("a.csv.gz", gzip.compress(PLAIN.encode(), mtime=0)[:-20], "Truncated"),
        ("a.jsonl", '{"a":1}\n{"a":2}\n{"a":\n{"a":4}\n', "Malformed JSON in line 3"),
    ],
    ids=range(6),
)
def test_a_faulty_file_is_named_with_its_fault(saved, name, text, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        catalog_of(saved(text, name))


@pytest.mark.parametrize(
    ("usual", "last", "message"),
    [
        ("1.5", "oops", "'oops' in data row 300, among numbers"),
        ('"1,234"', "5", "'1,234' in data row 1, whose mark may"),
        ("01/02/2024", "", "whether day or month comes first"),
    ],
)
def test_a_doubtful_column_is_a_feature_only_by_request(
    cli, saved, short_sample, usual, last, message
):
    rows = [f"{n % 7},{usual if n < 299 else last},{n % 2}\n" for n in range(300)]
    fit = "fit", saved("x,odd,y\n" + "".join(rows)), "--label", "y", "--model", "least-squares"
    assert message in " ".join(cli(*fit, "-o", "m", code=3).err.split())
    assert cli(*fit, "--categorical", "odd", "-o", "m", "--json").json["rows"] == 300


def test_copies_are_kept_in_scratch_space_only_while_shards_need_them(saved):
    store = fsspec.filesystem("memory")
    with dask.config.set({"streamclf.scratch": "memory://scratch"}):
        (shard,) = shards_of(catalog_of(saved(PLAIN)))
    gc.collect()
    assert [batch.table.to_pydict() for batch in shard.batches()] == [ROWS]
    del shard
    gc.collect()
    assert not store.find("/scratch")


def test_a_worker_that_cannot_reach_scratch_space_says_how_to_share_it(saved, tmp_path):
    def elsewhere(function, items):
        (tmp_path / "scratch").rename(tmp_path / "unmounted")
        return mapper(function, items)

    with (
        dask.config.set({"streamclf.scratch": str(tmp_path / "scratch")}),
        pytest.raises(UsageError, match="DASK_STREAMCLF__SCRATCH"),
    ):
        open_files([str(saved(PLAIN))], elsewhere)


def test_csv_gives_the_model_of_parquet_and_is_known_again(cli, cluster, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=400), "k": random.choice(["é", "a\nb"], 400)})
    frame["y"] = np.where(frame.x + random.normal(size=400) > 0, "yes", "no")
    write(tmp_path / "all.parquet", frame)
    (tmp_path / "days").mkdir()
    options = {"index": False, "sep": ";", "decimal": ",", "encoding": "cp1252"}
    frame[:300].to_csv(tmp_path / "days/1.csv", **options)
    fit, encoding = ("--label", "y", "--model", "least-squares"), ("--encoding", "cp1252")
    cli("fit", "all.parquet", *fit, "-o", "whole")
    cli("fit", "days", *fit, *encoding, "--scheduler", cluster, "-o", "first")
    frame[300:].to_csv(tmp_path / "days/2.csv", **options)
    assert cli("update", "first", "days", *encoding, "-o", "both", "--json").json["rows"] == 400
    (tmp_path / "all.jsonl").write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    cli("predict", "whole", "all.parquet", "-o", "expected.parquet")
    cli("predict", "both", "all.jsonl", "-o", "found.parquet")
    found, expected = (
        pq.read_table(f"{name}.parquet").to_pandas() for name in ("found", "expected")
    )
    pd.testing.assert_frame_equal(found, expected, atol=1e-9)
    frame[:300].assign(x=-frame.x).to_csv(tmp_path / "days/1.csv", **options)
    assert "changed after" in cli("update", "both", "days", *encoding, "-o", "new", code=3).err
    assert "cp1252" in cli("inspect", "days", "--encoding", "rot13", code=2).err
