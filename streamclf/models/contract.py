"""What a model must give back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from streamclf.arrays import Array, Floats, Json, is_identity
from streamclf.decisions.nearest import nearness
from streamclf.errors import UsageError
from streamclf.models.additive import AdditiveForm, Explainer
from streamclf.models.parts import MemoryPart, Part
from streamclf.stored_keys import StoredKeys

if TYPE_CHECKING:
    from streamclf.blocks.block import FeatureBlock
    from streamclf.features.encoder import Encoder, FeatureColumns
    from streamclf.features.labels.classes import Classes
    from streamclf.features.options import SparseUse
    from streamclf.models.training import Training

T = TypeVar("T")


@dataclass(frozen=True)
class ReportTable:
    """Something that `show` prints and its JSON holds."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Peers(Protocol):
    """A cluster's workers, as a running task sees them."""

    def __len__(self) -> int: ...

    def map(self, work: Callable[[Any], T], items: Sequence[tuple[int | None, Any]]) -> list[T]:
        """Work on each item at the worker of that number if possible, and else here."""


class Predictor(ABC):
    """A fitted g, from x to one score a class. Immutable, picklable and safe across threads."""

    # How an update works: "summary" merges moments, "append" is given the new rows under the
    # old φ, and "refit" is given all the rows and the old predictor.
    updates: ClassVar[str] = "refit"
    takes_random_features: ClassVar[bool] = False
    sparse_use: ClassVar[SparseUse] = None
    # Whether only the order of a column's values matters, so that φ need not scale and round them.
    scale_free: ClassVar[bool] = False
    # How many times its stored size it takes while it scores, unless it loads its parts in turn.
    copies_in_use: ClassVar[int] = 2
    loads_on_demand: ClassVar[bool] = False
    # Its part of the stored format, unless it overrides `state` and `restore`.
    stored_values: ClassVar[StoredKeys] = StoredKeys()
    stored_arrays: ClassVar[StoredKeys] = StoredKeys()

    @classmethod
    def plan(cls, training: Training, options: Any) -> None:
        """Before any pass: refuse a fit that cannot work, and ask for the moments that it needs."""
        training.passes.plan_column_moments()

    @classmethod
    @abstractmethod
    def fit(cls, training: Training, options: Any) -> Self:
        """Learn the predictor. φ is finished, and the planned moments are at hand."""

    @abstractmethod
    def score(self, x: FeatureBlock) -> Floats:
        """(n, K) scores; the largest wins, and the first on a tie."""

    def score_in_detail(self, x: FeatureBlock) -> tuple[Floats, dict[str, Array]]:
        """The scores, and by name what else was found for each row on the way to them."""
        return self.score(x), {}

    @property
    def update_method(self) -> str:
        """`updates`, unless this fit has kept less than others of its kind."""
        return self.updates

    @property
    def has_probabilities(self) -> bool:
        return False

    def probabilities(self, scores: Floats) -> Floats:
        """(n, K) probabilities of the κ-weighted fit. By default scores are log odds."""
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    @property
    def link(self) -> Callable[[Floats], Floats] | None:
        return self.probabilities if self.has_probabilities else None

    @property
    def constellation(self) -> Floats | None:
        """The (K, m) representatives, for a model that predicts a vector ŷ."""
        return None

    def embed(self, x: FeatureBlock) -> Floats:
        """(n, m) predictions ŷ."""
        raise UsageError("This model predicts no embedded vector: ask for its scores instead.")

    def within(self, task_memory: int) -> Self:
        """This predictor, set to score inside that many bytes a task; else a `LimitError`."""
        return self

    def among(self, peers: Peers | None) -> Self:
        """This predictor, set to share its loaded parts out among those workers."""
        return self

    def notice(self) -> str | None:
        """What to say before scoring begins, such as that the first run will be slow."""
        return None

    @property
    def block_rows(self) -> int | None:
        """The rows to score at once, where each call has a high fixed cost."""
        return None

    def state(self) -> tuple[Json, dict[str, Part]]:
        """All that `restore` needs: JSON values, and arrays in named parts."""
        arrays = {key: a for key, a in self.stored_arrays.write(self).items() if a is not None}
        return self.stored_values.write(self), {"parameters": MemoryPart(arrays)}

    @classmethod
    def restore(cls, state: Json, parts: Mapping[str, Part]) -> Self:
        arrays = cls.stored_arrays.read({"psi": None} | parts["parameters"].load())
        return cls(**cls.stored_values.read({"outcome": None} | state), **arrays)

    def facts(self) -> Json:
        """This model's keys in the result of `fit` and `show`, such as the chosen `l2`."""
        return {}

    def linear_form(self) -> tuple[Floats, Floats] | None:
        """θ (d, m) and b (m,), where the predictor is θᵀx + b."""
        return None

    def additive_form(self) -> AdditiveForm | None:
        """The classes' scores as a sum over the features, where they are one."""
        if (form := self.linear_form()) is None:
            return None
        (theta, intercept), psi = form, self.constellation
        if psi is None and len(intercept) == 1:
            psi = np.array([[0.0], [1.0]])  # the log odds of class 1
            return AdditiveForm(theta @ psi.T, psi @ intercept)
        if psi is None or is_identity(psi):
            return AdditiveForm(theta, intercept)
        return AdditiveForm(theta @ psi.T, nearness(intercept, psi))

    def additive_part(self) -> AdditiveForm | None:
        """The part of the scores that is such a sum, which in a blend is not all of them."""
        return self.additive_form()

    def explainer(self, columns: FeatureColumns) -> Explainer | None:
        """What splits a row's margin among its columns, for `--reasons`. It must be picklable."""
        form = self.additive_form()
        return None if form is None else form.explainer(columns)

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        """What `show` prints beyond the facts and the linear form."""
        return []
