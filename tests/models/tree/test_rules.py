import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamclf import load
from tests.models.tree.leaves import leaf_shares
from tests.tables import write


def awkward(rows, seed, towns):
    """Numbers that need all their digits, and nulls."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "smooth": random.normal(size=rows),
            "micros": 1.7e15 + random.integers(0, 50, rows),
            "tiny": np.where(random.random(rows) < 0.02, 1e9, random.random(rows) * 1e-9),
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.integers(0, 9, rows) / 10),
            "town": random.choice(np.array(towns, object), rows),
        }
    )
    signs = [frame.smooth > 0, frame.micros > 1.7e15 + 20, frame.tiny > 5e-10, frame.gappy < 0.5]
    count = sum(signs) + frame.town.isin(["Ayr", "St John's"]) + frame.town.isna()
    return frame.assign(y=np.array(list("aabbccd"))[count])


def holds(rule, frame):
    name, test, operand, or_null = re.fullmatch(
        r"(\w+) (<=|>|in|not in|is not|is) (.*?)( or null)?", rule
    ).groups()
    column = frame[name]
    if test.startswith("is"):
        return column.isna() ^ (test == "is not")
    if test.endswith("in"):
        return column.fillna("(null)").isin(literal_eval(f"[{operand[1:-1]}]")) ^ (test != "in")
    compared = column <= float(operand) if test == "<=" else column > float(operand)
    return compared | (column.isna() & bool(or_null))


def follow(table, frame):
    """The rows that reach each line, and the class and share of each row's last line."""
    path, counts = [np.ones(len(frame), bool)], [len(frame)]
    classes, shares = np.full(len(frame), "?"), np.zeros(len(frame))
    for rule, _, label, share in table[1:]:
        depth = rule.count("| ")
        path[depth:] = [path[depth - 1] & holds(rule[2 * depth :], frame).to_numpy()]
        classes[path[depth]], shares[path[depth]] = label, share
        counts.append(path[depth].sum())
    return counts, classes, shares


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
def test_the_printed_rules_give_the_predictions(cli, tmp_path):
    towns = ["Ayr", "St John's", "a, b", "Bath", None]
    train, later = awkward(2000, 0, towns), awkward(2000, 1, [*towns, "unseen"])
    later.loc[::7, "smooth"] = later.loc[::5, "micros"] = np.nan
    write(train, tmp_path / "rows.parquet")
    cli("fit", "rows.parquet", "--label", "y", "--model", "tree", "--max-depth", 7, "-o", "model")
    table, tree = cli("show", "model", "--json").json["tables"][0]["rows"], load(tmp_path / "model")
    assert follow(table, train)[0] == [line[1] for line in table]
    _, classes, shares = follow(table, later)
    assert_array_equal(classes, tree.predict(later))
    assert_allclose(shares, leaf_shares(tree, later).max(axis=1))
