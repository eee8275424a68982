import inspect
import json
import subprocess
import sys
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose

from streamclf import LeastSquaresClassifier, load
from streamclf.cli.app import app
from streamclf.models.table import MODELS, options_class
from streamclf.options import flag
from tests.tables import mixed_frame, snapshot, write

FRAME = mixed_frame()


@pytest.fixture
def data(tmp_path):
    write(FRAME[:250], tmp_path / "data" / "part=1" / "rows.parquet")
    write(FRAME[250:], tmp_path / "data" / "part=2" / "rows.parquet")
    return tmp_path / "data"


def test_fit_show_and_predict(cli, data, tmp_path):
    fit = ("fit", data, "--label", "y", "--exclude", "w,part", "-o", "model", "--json")
    result = cli(*fit, "--report", "report.json").json
    assert result == json.loads((tmp_path / "report.json").read_text())
    assert result["class_counts"] == FRAME.y.value_counts().to_dict()
    assert (result["features"], result["passes"], result["l2"]) == (14, 2, 1 / 600)
    assert cli(*fit).json["reused"]
    assert not cli(*fit, "--overwrite").json["reused"]

    ours, shown = load("model"), cli("show", "model", "--json").json
    assert shown["coefficients"]["colour=red"] == ours.coef_[:, 6].tolist()
    assert [file["end_row"] for file in shown["files"]] == [250, 350]

    predict = ("predict", "model", data, "--where", "a > 0", "--keep", "town,part", "--scores")
    counts = cli(*predict, "--embedded", "-o", "out", "--json").json["class_counts"]
    out, rows = pq.read_table("out"), FRAME[FRAME.a > 0]
    assert out.column_names[:4] == ["town", "part", "prediction", "score_c00"]
    assert out["town"].to_pylist() == list(rows.town)
    assert out["prediction"].to_pylist() == list(ours.predict(rows))
    assert counts == out["prediction"].to_pandas().value_counts().to_dict()
    assert_allclose(out["embedded"].to_pylist(), ours.predict_embedded(rows), atol=1e-12)
    cli(*predict, "-o", "out.zarr")
    assert_allclose(zarr.open_group("out.zarr", mode="r")["score_c01"][:], out["score_c01"])


def test_inspect(cli, data):
    result = cli("inspect", data, "--label", "a > 1", "--exclude", "w", "--json").json
    uses = {name: (column["use"], column["features"]) for name, column in result["columns"].items()}
    assert uses["a"] == ("label", 0)
    assert uses["colour"] == ("category", 4)
    assert uses["part"] == ("number", 1)
    assert uses["w"] == ("not chosen", 0)
    assert result["class_counts"]["true"] == (FRAME.a > 1).sum()
    assert cli("inspect", data, "--json").json["rows"] == 600


def test_names_from_the_data_stay_text(cli, tmp_path):
    table = pa.table({"[red]a,b": [0.0, 1, 2, 4], "y": ["\x1b[2J", "[/x]"] * 2})
    write(table, tmp_path / "odd.parquet")
    cli("fit", "odd.parquet", "--label", "y", "--features", "`[red]a,b`", "-o", "model")
    printed = cli("show", "model").out
    assert "\x1b" not in printed
    assert all(text in printed for text in ("[red]a,b", "\\x1b[2J", "[/x]"))


def test_every_model_option_is_a_flag_of_fit_and_compare(cli):
    helps = [cli(command, "--help").out for command in ("fit", "compare")]
    for name in {name for model in MODELS for name in options_class(model).flags()}:
        assert all(f"  {flag(name)} " in text for text in helps)


def test_help_imports_nothing_heavy():
    code = "import sys, streamclf.cli.app; print({'numpy', 'pyarrow', 'dask'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_plain_fit_loads_no_needless_library_and_collects_its_garbage(data, tmp_path):
    code = (
        "import atexit, gc, sys; from streamclf.cli.app import main; heavy = sys.argv.pop().split()"
        "; atexit.register(lambda: print(gc.isenabled(), {*heavy} & {*sys.modules})); main()"
    )
    fit = ["fit", data, "--label", "y", "--model", "least-squares", "-q", "-o", tmp_path / "model"]
    command = [sys.executable, "-c", code, *fit, "pandas jinja2 pydantic numba scipy"]
    assert subprocess.check_output(command, text=True) == "True set()\n"


def test_every_numeric_flag_is_converted():
    """Only flags that show N are converted by Typer, and the rest are passed on as text."""
    for command in app.registered_commands:
        for parameter in inspect.signature(command.callback).parameters.values():
            kind, shown = get_args(parameter.annotation)
            is_plain = kind in (bool, str, list[str], bool | None, str | None, list[str] | None)
            assert is_plain or shown.metavar == "N"


def test_an_option_that_would_do_nothing_is_refused(cli, data, tmp_path):
    cli("fit", data, "--label", "y", "--features", "a", "--features", "b", "-o", "model")
    assert load("model").get_feature_names_out().tolist()[:2] == ["a", "b"]
    assert "2 times" in cli("evaluate", "model", data, "--by", "y", "--by", "part", code=2).err
    assert "as .csv" in cli("predict", "model", data, "-o", "out.CSV", code=2).err
    compare = ("compare", data, "--label", "y", "--models", "lda,qda", "--overwrite")
    assert "Give -o too" in cli(*compare, code=2).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]


@pytest.mark.parametrize(("y", "weights"), [(FRAME.y, None), ("y", FRAME.w)], ids=["y", "weights"])
def test_update_names_the_remedy_for_a_model_fitted_on_arrays(cli, data, y, weights):
    LeastSquaresClassifier(features="a, b").fit(FRAME, y, weights).save("model")
    refused = cli("update", "model", data, "--allow-repeats", "-o", "model", code=2)
    assert "name their columns" in refused.err
    updated = load("model").update(data, "y", None if weights is None else "w", allow_repeats=True)
    assert updated.result_.rows == 2 * len(FRAME)


BAD_FITS = [
    (["data", "--label", "y", "--where", "a > 0", "--where", "b > 0"], 2, "with 'and'"),
    (["nowhere", "--label", "y"], 3, "nowhere"),
    (["data", "--label", "yy"], 3, "no column 'yy'"),
    (["data", "--label", "y", "--features", "a,colur"], 3, "Did you mean 'colour'"),
    (["data", "--label", "y", "--where", "a > 99"], 3, "No rows pass"),
    (["data", "--label", "y", "--where", "y == 'c01'"], 3, "only one class, 'c01'"),
    (["infinite.parquet", "--label", "y"], 3, "'b' holds an infinity at row 7 of"),
    (["data", "--label", "y", "--weight", "a"], 3, "must be from 0 to"),
    (["data", "--label", "y", "--weight", "town"], 3, "needs numbers"),
    (["cut.parquet", "--label", "y"], 3, "cut.parquet"),
    (["text.parquet", "--label", "y"], 3, "text.parquet"),
    (["data", "--label", "y", "--where", "a >"], 2, "a >"),
    (["data", "--label", "a > > 1"], 2, "a > > 1"),
    (
        ["wide.parquet", "--label", "y", "--model=lda", "--memory-limit=1GB"],
        2,
        "9,000 features needs about",
    ),
    (["many.parquet", "--label", "y"], 2, "over 10,000 distinct values"),
    (["data", "--label", "y", "--k", "3"], 2, "--k does not apply"),
    (["data", "--label", "y", "--folds", "3"], 2, "--folds"),
    (["data", "--label", "y", "--bandwidth", "3"], 2, "--random-features"),
    (["data", "--label", "y", "--l2", "-1"], 2, "--l2 is a number from 0"),
    (["data", "--label", "y", "--l2", "nan"], 2, "--l2 is a number from 0"),
    (["data", "--label", "y", "--model", "ridge"], 2, "no model 'ridge'"),
    (["data", "--label", "y", "--class-weight", "c09=2"], 2, "'c09', which is not a class"),
    (["data", "--label", "y", "--class-weight", "c01"], 2, "a=1,b=4"),
    (["data", "--label", "y", "--embedding", "boolean"], 2, "needs two classes"),
    (["data", "--label", "y", "--embedding", "ordinal:c00,c01"], 2, "lacks class 'c02'"),
    (["data", "--label", "y", "--positive", "c01"], 2, "needs two classes"),
    (["data", "--label", "a > 1", "--features", "a,b"], 2, "cannot be a feature"),
    (["data", "--label", "y", "--memory-limit", "lots"], 2, "such as 2GB"),
    (["data", "--label", "y", "--scheduler", "spark"], 2, "threads, processes"),
]


@pytest.mark.parametrize(("arguments", "code", "message"), BAD_FITS, ids=lambda v: str(v)[:50])
def test_bad_input_is_named_and_touches_nothing(cli, data, tmp_path, arguments, code, message):
    whole = write(
        FRAME.assign(b=FRAME.b.mask(FRAME.index == 7, np.inf)), tmp_path / "infinite.parquet"
    )
    (tmp_path / "cut.parquet").write_bytes(whole.read_bytes()[:-100])
    (tmp_path / "text.parquet").write_text("not Parquet at all")
    write(pa.table({"v": [[0.0] * 9000, [1.0] * 9000], "y": [0, 1]}), tmp_path / "wide.parquet")
    write(pa.table({"x": np.ones(10_001), "y": np.arange(10_001)}), tmp_path / "many.parquet")
    cli("fit", "data", "--label", "y", "-o", "old")
    before = snapshot(tmp_path)
    for output in (["old", "--overwrite"], ["new"]):
        ran = cli("fit", *arguments, "-o", *output, code=code)
        assert message in ran.err
        assert not ran.out
    assert snapshot(tmp_path) == before


def test_predict_refusals(cli, data, tmp_path):
    cli("fit", data, "--label", "y", "-o", "model")
    write(FRAME.assign(prediction=1, part=1), tmp_path / "clash.parquet")
    assert "--calibrate" in cli("predict", "model", data, "--proba", "-o", "out", code=2).err
    clash = ("predict", "model", "clash.parquet", "--keep", "prediction", "-o", "out")
    assert "column of its own" in cli(*clash, code=2).err
    cli("predict", "model", data, "-o", data, "--overwrite", code=2)
    assert not (tmp_path / "out").exists()


def test_damage_to_any_file_of_a_model_is_refused(cli, data, tmp_path):
    cli("fit", data, "--label", "y", "-o", "model")
    files = [path for path in (tmp_path / "model").rglob("*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[:-3] + bytes([whole[-3] ^ 1]) + whole[-2:])
        assert "damaged" in cli("predict", "model", data, "-o", "out", code=3).err
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["--help"], "dask sklearn numba zarr numpy pyarrow"),
        (
            [
                "fit",
                "data",
                "--label",
                "y",
                "--features",
                "a,b",
                "--model",
                "least-squares",
                "-o",
                "model",
            ],
            "pynndescent sklearn numba zarr pandas distributed scipy",
        ),
    ],
)
def test_imports_are_late(data, tmp_path, arguments, absent):
    command = [sys.executable, "-X", "importtime", "-m", "streamclf", *arguments]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}
    assert "typer" in imported
    assert not {name.partition(".")[0] for name in imported if "." in name} & set(absent.split())


def test_null_indicators_count_against_the_memory_limit(cli, tmp_path):
    vectors = [[0.0] * 1500, [1.0] * 1500, None]
    write(pa.table({"v": vectors, "y": [0, 1, 1]}), tmp_path / "wide.parquet")
    fit = ("fit", "wide.parquet", "--label", "y", "--memory-limit", "500MB", "--workers", 1)
    assert "1,500 numbers with nulls" in cli(*fit, "--model", "lda", "-o", "model", code=2).err
    assert "preconditioned passes" in cli(*fit, "-o", "by-passes").err
    cli(*fit, "--where", "v is not None", "-o", "model")


def test_a_kept_glob_takes_a_struct_once(cli, tmp_path):
    write(pa.table({"s": [{"n": 1.0}, {"n": 2.0}], "y": [0, 1]}), tmp_path / "rows.parquet")
    cli("fit", "rows.parquet", "--label", "y", "-o", "model")
    cli("predict", "model", "rows.parquet", "--keep", "*", "-o", "out")
    assert pq.read_table("out").column_names == ["s", "y", "prediction"]
