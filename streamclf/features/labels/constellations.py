"""Builds ψ, the target vector of each class, from --embedding. The default is one-hot.

The matrix of all the classes' vectors is called a "constellation".
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamclf.arrays import Floats
from streamclf.errors import UsageError, listing
from streamclf.features.labels.classes import Classes
from streamclf.features.options import is_table

Embedding = str | Mapping[Any, Any] | None
FORMS = "one-hot, reduced-one-hot[:DEFAULT_CLASS], boolean, ordinal:a,b,c or a table file"
# The limit on a coordinate's size, as a multiple of the widest range of any one coordinate.
_MOST_OFFSET = 1e4


def constellation(embedding: Embedding, classes: Classes) -> Floats:
    """The (classes, dimensions) matrix whose row k is the vector of class k."""
    if embedding is None or embedding == "one-hot":
        return np.eye(len(classes))
    if isinstance(embedding, Mapping):
        return _from_table(embedding, classes)
    if not isinstance(embedding, str) or is_table(embedding):
        raise UsageError(f"--embedding is {FORMS}, not {embedding!r}.")
    kind, _, argument = embedding.partition(":")
    if len(classes) == 1 and kind != "ordinal":
        return np.ones((1, 1))
    if kind == "reduced-one-hot":
        default = classes.index(argument, "--embedding") if argument else 0
        return np.delete(np.eye(len(classes)), default, axis=1)
    if kind == "ordinal":
        names = argument.split(",") if argument else classes.texts
        if len(set(names)) < len(names):
            raise UsageError(f"--embedding {embedding} names a class twice. Name each once.")
        return classes.arrange({name: [rank] for rank, name in enumerate(names)}, "--embedding")
    if classes.positive is None:
        raise UsageError(
            f"--embedding boolean needs two classes, and there are {len(classes)}: "
            f"{listing(classes.texts)}. Use one-hot."
        )
    return np.where(np.arange(2) == classes.positive, 1.0, -1.0)[:, None]


def vectors_of(table: Mapping[Any, Any]) -> dict[Any, list[float]]:
    """Check a mapping of class names to vectors, and make each vector a list of floats."""
    try:
        vectors = {name: np.asarray(row, np.float64).ravel() for name, row in table.items()}
    except (TypeError, ValueError) as error:
        raise UsageError(f"The embedding must give each class a vector: {error}.") from None
    if len({len(row) for row in vectors.values()}) != 1 or not len(next(iter(vectors.values()))):
        raise UsageError("The embedding must give each class a vector, all of one length.")
    for name, row in vectors.items():
        if not np.isfinite(row).all():
            raise UsageError(f"The embedding of {name!r} is {row.tolist()}. Use finite numbers.")
    return {name: row.tolist() for name, row in vectors.items()}


def _from_table(table: Mapping[Any, Any], classes: Classes) -> Floats:
    points = classes.arrange(vectors_of(table), "The embedding")
    first_with: dict[tuple[float, ...], str] = {}
    for name, point in zip(classes.texts, points, strict=True):
        other = first_with.setdefault(tuple(point), name)
        if other != name:
            raise UsageError(
                f"The embedding gives {other!r} and {name!r} the same vector, so {name!r} could "
                "never be predicted. Give each class its own."
            )
    if len(points) > 1 and np.abs(points).max() > _MOST_OFFSET * np.ptp(points, axis=0).max():
        raise UsageError(
            "The embedding's vectors lie so far from 0, for how close they are, that rounding "
            "would decide between them. Subtract their mean from each."
        )
    return points
