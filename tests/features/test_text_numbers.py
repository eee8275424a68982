"""Text columns of Parquet files and frames that hold numbers."""

import dask
import numpy as np
import pandas as pd
import pytest

import streamclf


@pytest.fixture
def tables(tmp_path):
    """The same rows with numbers and with their texts, as frames and in two Parquet files."""
    random = np.random.default_rng(0)
    amount, age = random.normal(900, 300, 120).round(2), random.integers(18, 80, 120) * 1.0
    y = amount / 300 + age / 20 + random.normal(size=120) > 5.5
    amount[::9], age[100] = np.nan, np.nan
    numbers = pd.DataFrame({"amount": amount, "age": age, "y": y})
    for name, options in {"area": ["00501", "10001", "NA"], "ok": ["yes", "no"]}.items():
        numbers[name] = random.choice(options, 120)
    numbers["line"] = random.choice(["1", "2", "3"], 120)
    texts = numbers.assign(
        amount=[f" {each}".replace(".", ",").replace("nan", "NA") for each in amount],
        age=[f"{each:.0f}".replace("nan", "?") for each in age],
    )
    numbers.to_parquet(tmp_path / "numbers.parquet")
    texts.to_parquet(tmp_path / "texts.parquet")
    return numbers, texts


@pytest.mark.parametrize("options", [{}, {"bins": 4}])
def test_text_gives_the_model_of_its_numbers(tables, options):
    numbers, texts = tables
    expected = streamclf.LDAClassifier(**options).fit(numbers, "y").predict_proba(numbers)
    model = streamclf.LDAClassifier(**options).fit(texts, "y")
    for later in tables:
        np.testing.assert_allclose(model.predict_proba(later), expected, atol=1e-9)


def test_a_stored_model_reads_text_numbers_and_csv_alike(cli, tables, tmp_path):
    tables[0].to_csv(tmp_path / "numbers.csv", index=False)
    cli("fit", "texts.parquet", "--label", "y", "--model", "lda", "-o", "m")
    found = []
    for n, name in enumerate(["texts.parquet", "numbers.parquet", "numbers.csv"]):
        assert "held text" not in cli("predict", "m", name, "--proba", "-o", f"{n}.parquet").err
        found.append(pd.read_parquet(tmp_path / f"{n}.parquet"))
        pd.testing.assert_frame_equal(found[-1], found[0])
    tables[1].assign(amount=["1,5"] * 119 + ["lots"]).to_parquet(tmp_path / "bad.parquet")
    error = cli("predict", "m", "bad.parquet", "-o", "bad-out.parquet", code=3).err
    assert "'amount' holds 'lots' at row 119" in " ".join(error.split())


def test_the_default_model_takes_them_as_numbers(cli, tables):
    uses = cli("inspect", "texts.parquet", "--label", "y", "--json").json["column_uses"]
    categories = dict.fromkeys(["area", "ok", "line"], "category")
    assert uses == {"amount": "number", "age": "number", **categories}


def test_a_stray_word_or_an_option_keeps_a_column_text(cli, tables, tmp_path):
    texts = tables[1]
    texts.loc[119, "amount"] = "lots"
    texts.to_parquet(tmp_path / "stray.parquet")
    found = cli("inspect", "stray.parquet", "--label", "y", "--categorical", "age", "--json").json
    assert "number" not in found["column_uses"].values()
    assert any("'lots' in row 119 of" in warning for warning in found["warnings"])


def test_an_encoding_that_serves_no_input_is_reported(cli, tables, tmp_path):
    rows = tables[0].assign(key=range(120))
    rows.drop(columns="y").to_parquet(tmp_path / "rows.parquet")
    rows[["key", "y"]].to_csv(tmp_path / "labels.csv", index=False, encoding="utf-16")
    options = "--label", "y", "--encoding", "utf-16"
    assert "--encoding had no" in cli("fit", "numbers.parquet", *options, "-o", "a").err
    ran = cli("fit", "rows.parquet", "--labels", "labels.csv", "--on", "key", *options, "-o", "b")
    assert "--encoding" not in ran.err


def test_batches_decide_together(cli, tables, tmp_path):
    (tmp_path / "parts").mkdir()
    for n, part in enumerate([tables[1][:60], tables[1][60:]]):
        codes = ["10001", "NA"] if n == 0 else ["00501", "NA"]
        part.assign(area=codes * 30).to_parquet(tmp_path / f"parts/{n}.parquet", index=False)
    with dask.config.set({"streamclf.shard-bytes": 1}):
        uses = cli("inspect", "parts", "--label", "y", "--json").json["column_uses"]
    assert (uses["age"], uses["area"]) == ("number", "category")
