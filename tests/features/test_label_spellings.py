"""One class in two spellings is one class, and what may be two is refused."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

LDA = ("--model", "lda", "--json")
ACCENTED = ["café", "thé"]
DECOMPOSED = [unicodedata.normalize("NFD", text) for text in ACCENTED]


def write(path, labels, seed=0):
    k = np.arange(120) % len(labels)
    x = 10 * k + np.random.default_rng(seed).normal(size=120)
    pd.DataFrame({"x": x, "y": np.take(labels, k)}).to_parquet(path)


@pytest.mark.parametrize("options", [(), ("--keep-summaries",)])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (ACCENTED, DECOMPOSED),
        (["1", "2", "3"], ["1.0", "2.0", "3.0"]),
        (["False", "True"], ["false", "true"]),
    ],
)
def test_two_spellings_are_one_class(cli, first, second, options):
    write("a.parquet", first)
    write("b.parquet", second, 1)
    counts = dict.fromkeys(first, 240 // len(first))
    both = cli("fit", "b.parquet", "a.parquet", "--label", "y", "-o", "both", *LDA, *options)
    assert both.json["class_counts"] == counts
    cli("fit", "a.parquet", "--label", "y", "-o", "m", *LDA, *options)
    for model in ("m", "both"):
        assert cli("evaluate", model, "b.parquet", "--json").json["accuracy"] == 1
    assert cli("update", "m", "b.parquet", "-o", "m", "--json").json["class_counts"] == counts


def test_letter_case_is_refused_unless_one_file_holds_both(cli):
    write("a.parquet", ["no", "yes"])
    write("b.parquet", ["no", "Yes"], 1)
    write("c.parquet", ["no", "yes", "Yes"], 2)
    cli("fit", "a.parquet", "--label", "y", "-o", "m", *LDA)
    for command in (
        ("fit", "a.parquet", "b.parquet", "--label", "y", "-o", "n", *LDA),
        ("update", "m", "b.parquet", "-o", "n"),
        ("evaluate", "m", "b.parquet"),
    ):
        assert "'Yes', 'yes'" in cli(*command, code=3).err
    lowered = cli("fit", "a.parquet", "b.parquet", "--label", "lower(y)", "-o", "n", *LDA)
    assert lowered.json["classes"] == ["no", "yes"]
    apart = cli("update", "m", "b.parquet", "c.parquet", "-o", "m", "--json")
    assert apart.json["classes"] == ["Yes", "no", "yes"]


@pytest.mark.parametrize(
    ("where", "rows"), [("y == 'café'", 160), ("y != 'café'", 80), ("y in ['café', 'x']", 160)]
)
def test_a_filter_matches_either_unicode_form(cli, where, rows):
    write("a.parquet", DECOMPOSED[:1])
    write("b.parquet", [ACCENTED[0], ACCENTED[1], DECOMPOSED[1]])
    assert cli("inspect", "a.parquet", "b.parquet", "--where", where, "--json").json["rows"] == rows
