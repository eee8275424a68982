"""Peers for the tree and the network, on Fashion-MNIST. Scoring the test rows is off the clock."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks.programs.clock import clock
from benchmarks.programs.neighbours import vectors

XGBOOST_BINS = 16  # as accurate here as its default of 256, and many times faster


def _split(folder: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    path = Path(folder, f"{name}.parquet")
    return vectors(path), pq.ParquetFile(path).read(["label"]).column(0).to_numpy()


def _fit(model: Any, folder: str) -> dict[str, Any]:
    model.fit(*_split(folder, "train"))
    with clock("untimed"):
        return {"accuracy": model.score(*_split(folder, "test"))}


def sklearn_tree(folder: str) -> dict[str, Any]:
    from sklearn.tree import DecisionTreeClassifier

    return _fit(DecisionTreeClassifier(max_depth=10, random_state=0), folder)


def xgboost_tree(folder: str) -> dict[str, Any]:
    """One `hist` tree with a vector in each leaf, on the square loss of one-hot targets."""
    import xgboost

    x, y = _split(folder, "train")
    options = {"max_depth": 10, "multi_strategy": "multi_output_tree", "eta": 1, "lambda": 0}
    binned = xgboost.QuantileDMatrix(x, np.eye(10)[y], max_bin=XGBOOST_BINS)
    tree = xgboost.train(options | {"max_bin": XGBOOST_BINS}, binned, num_boost_round=1)
    with clock("untimed"):
        x, y = _split(folder, "test")
        return {"accuracy": np.mean(tree.inplace_predict(x).argmax(1) == y)}


def sklearn_network(folder: str) -> dict[str, Any]:
    """Stopped as streamclf is: on held-out training rows."""
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPClassifier((100,), early_stopping=True, random_state=0)
    return _fit(make_pipeline(StandardScaler(copy=False), network), folder)


def sklearn_network_until(folder: str, accuracy: str) -> dict[str, Any]:
    """Stopped after the first epoch that reaches the accuracy on the test rows."""
    from sklearn.neural_network import MLPClassifier
    from sklearn.preprocessing import StandardScaler

    x, y = _split(folder, "train")
    scaler = StandardScaler(copy=False)
    x = scaler.fit_transform(x)
    network = MLPClassifier((100,), random_state=np.random.RandomState(0))
    for _ in range(50):
        network.partial_fit(x, y, classes=np.arange(10))
        with clock("untimed"):
            test_x, test_y = _split(folder, "test")
            reached = network.score(scaler.transform(test_x), test_y)
        if reached >= float(accuracy):
            break
    return {"accuracy": reached, "epochs": len(network.loss_curve_)}
