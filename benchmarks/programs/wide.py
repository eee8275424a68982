"""Peers for logistic regression on many classes, and on ids, tags and text."""

import json
import shlex
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.payments import TEST, TRAIN
from benchmarks.programs.clock import clock
from benchmarks.programs.neighbours import vectors


def sklearn_probe(folder: str) -> dict[str, Any]:
    """On standardised float32 at C = 1, which is streamclf's default objective."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    def read(name: str) -> tuple[np.ndarray, np.ndarray]:
        path = Path(folder, f"{name}.parquet")
        return vectors(path), pq.read_table(path, columns=["label"])["label"].to_numpy()

    (x, y), scaler = read("train"), StandardScaler()
    with warnings.catch_warnings(action="ignore"):  # that it has not converged
        model = LogisticRegression(max_iter=30).fit(x := scaler.fit_transform(x), y)
    with clock("untimed"):
        from scipy.special import log_softmax

        loss, theta = 0.0, model.coef_.astype(np.float64)
        for rows in np.array_split(np.arange(len(y)), 100):
            logs = log_softmax(x[rows] @ theta.T + model.intercept_, axis=1)
            loss -= logs[np.arange(len(rows)), model.classes_.searchsorted(y[rows])].sum()
        test, labels = read("test")
        objective = (loss + np.square(theta).sum() / 2) / len(y)
        accuracy = model.score(scaler.transform(test), labels)
    return {"rows": len(y), "objective": objective, "accuracy": accuracy}


def _days(folder: str, days: slice) -> pa.Table:
    return pa.concat_tables(map(pq.read_table, sorted(Path(folder).glob("*/*.parquet"))[days]))


def payments_features(table: pa.Table, learned: dict[str, Any]) -> Any:
    """Those of streamclf's command. Each distinct id or tag is hashed once, for speed."""
    from scipy import sparse
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.preprocessing import StandardScaler

    rows, width = len(table), 1 << 20

    def hashed(name: str, column: Any, starts: Any = None) -> Any:
        coded = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        coded = coded.combine_chunks().dictionary_encode(null_encoding="encode")
        tokens = ([f"{name}={value}"] for value in coded.dictionary.to_pylist())
        slots = FeatureHasher(width, input_type="string").transform(tokens).indices[coded.indices]
        starts = np.arange(rows + 1) if starts is None else starts
        return sparse.csr_matrix((np.ones(len(slots)), slots, starts), (rows, width))

    amount, age = table["amount"].to_numpy(), table["account_age"].to_numpy()
    numbers = np.column_stack([amount, np.log1p(amount), age])
    if not learned:
        learned["scaler"] = StandardScaler().fit(numbers)
        learned["edges"] = np.nanquantile(numbers, np.arange(1, 32) / 32, axis=0)
    named = ("user_id", "merchant_id", "channel", "country", "device")
    columns = {name: table[name] for name in named}
    columns |= {"hour": pc.hour(table["ts"]), "weekday": pc.day_of_week(table["ts"])}
    columns["cross"] = pc.binary_join_element_wise(
        table["channel"], table["device"].fill_null(""), ":"
    )
    for j, edges in enumerate(learned["edges"].T):
        columns[f"bin{j}"] = pa.array(
            edges.searchsorted(numbers[:, j]), mask=np.isnan(numbers[:, j])
        )
    tags = table["tags"].combine_chunks()
    words = HashingVectorizer(ngram_range=(1, 2), n_features=width, alternate_sign=False)
    slots = words.transform(table["memo"].to_pylist())
    slots += hashed("tags", tags.flatten(), tags.offsets.to_numpy())
    slots += sum(hashed(name, column) for name, column in columns.items())
    scaled = np.nan_to_num(learned["scaler"].transform(numbers))
    return sparse.hstack([sparse.csr_matrix(scaled), slots], "csr")


def sklearn_payments(folder: str, l2: str) -> dict[str, Any]:
    """Its default solver is its fastest here, since it ends a little short of the optimum."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import average_precision_score, roc_auc_score

    train = _days(folder, slice(16))
    learned: dict[str, Any] = {}
    model = LogisticRegression(C=1 / (2 * float(l2) * len(train)))
    model.fit(payments_features(train, learned), train["fraud"].to_numpy())
    with clock("untimed"):
        test = _days(folder, slice(18, None))
        y, scores = (
            test["fraud"].to_numpy(),
            model.decision_function(payments_features(test, learned)),
        )
    ranks = {
        "auc": roc_auc_score(y, scores),
        "average_precision": average_precision_score(y, scores),
    }
    return {"rows": len(train), **ranks}


def full_grid(folder: str) -> dict[str, Any]:
    """The least loss on the test days of streamclf's own fits, at every λ of the grid."""
    import streamclf
    from streamclf.models.l2_path import L2_GRID

    train, test = (streamclf.read(folder).where(where) for where in (TRAIN, TEST))
    model = streamclf.LogisticClassifier(
        exclude="txn_id,p_true,day,tags,memo",
        categorical="user_id,merchant_id",
        max_levels=200_000,
        tol=1e-8,
    )
    with warnings.catch_warnings(action="ignore"):  # of ids that are new on the test days
        fits = (model.set_params(l2=l2).fit(train, "fraud") for l2 in L2_GRID)
        return {"log_loss": min(fitted.evaluate(test).log_loss for fitted in fits)}


def suggested(folder: str, out: str) -> dict[str, Any]:
    """Run the command that `inspect` suggests, as a user would who has left `p_true` out."""

    def result(*arguments: str) -> dict[str, Any]:
        command = [sys.executable, "-m", "streamclf", *arguments, "--json", "--quiet"]
        return json.loads(subprocess.check_output(command, cwd=out))

    found = result("inspect", folder, "--label", "fraud", "--where", TRAIN, "--exclude", "p_true")
    return {"rows": result(*shlex.split(found["suggested_command"])[1:])["rows"]}
