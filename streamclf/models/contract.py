"""What a model is given to learn from, and what it must give back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.errors import UsageError
from streamclf.models.parts import MemoryPart, Part
from streamclf.stored_keys import StoredKeys

if TYPE_CHECKING:
    from streamclf.features.block import FeatureBlock
    from streamclf.features.classes import Classes
    from streamclf.features.encoder import Encoder
    from streamclf.models.examples import Examples
    from streamclf.summaries.columns import ColumnMoments
    from streamclf.summaries.scatter import Scatter


class Summary(Protocol):
    def merge(self, other: Self) -> Self:
        """The summary of these rows followed by the other's. Changes neither."""


S = TypeVar("S", bound=Summary)
T = TypeVar("T")
Stream = Callable[[], Iterator["Examples"]]


class Training(Protocol):
    """The training rows. A model never learns where they are or what runs the work.

    Functions handed to it go to other processes, so they are module-level functions or partials
    of them; they may run twice, and on several threads at once.
    """

    classes: Classes
    class_rows: Array  # (K,) rows of each class
    class_totals: Floats  # (K,) Σ w of each class; their sum is W
    kappa: Floats  # (K,) class weights κ
    seed: int
    folds: int
    slots: int  # tasks that run at once, over all processes
    distributed: bool  # whether tasks run in other processes
    previous: Predictor | None  # the predictor that an update starts from

    @property
    def task_memory(self) -> int:
        """The bytes that one task may hold."""

    @property
    def encoder(self) -> Encoder:
        """φ. It costs a pass of its own, unless moments have been asked for first."""

    @property
    def width(self) -> int:
        """The width of x as far as is known without a pass: null indicators may add to it."""

    def previous_form(self) -> tuple[Floats, Floats] | None:
        """The linear form of `previous` in terms of today's φ; None if the classes have changed."""

    def constellation(self, embedding: str | Mapping[Any, Any] | None) -> Floats:
        """ψ as a (K, m) array of representatives; None is one-hot."""

    def scatter(self, *, by_class: bool = False, by_fold: bool = False) -> Scatter:
        """First and second moments of x. In an update they cover the old rows too."""

    def column_moments(self) -> ColumnMoments:
        """Moments of each raw column by class. In an update they cover the old rows too."""

    def reduce(
        self, summarise: Callable[[Iterator[Examples]], S], title: str, summary_bytes: int = 0
    ) -> S:
        """One pass: summarise each run of batches (perhaps of none), and merge in row order."""

    def build(
        self, make: Callable[[Examples, int], Mapping[str, Array]], rows: int, title: str
    ) -> list[Part]:
        """Cut the rows into even runs of at most `rows`, and store what `make` makes of each.

        `make` gets a run, whose dense numbers are float64, and the position of its first row.
        """

    def store(self, name: str, arrays: Mapping[str, Array]) -> Part:
        """Store one more part beside those of `build`."""

    def shard_rows(self, most: int | None = None) -> list[int]:
        """The rows in each shard, after cutting them anew to at most `most` rows if given."""

    def round(
        self,
        work: Callable[[int, Sequence[Stream]], T],
        groups: Sequence[Sequence[int]],
        title: str,
    ) -> list[T]:
        """One task for each group of shard numbers: `work(its index, its shards' streams)`."""

    def stage(self, title: str) -> AbstractContextManager[None]:
        """Show the rounds within it, which go over the rows once between them, as one pass."""

    def map(self, work: Callable[[Any], T], items: Sequence[Any], title: str) -> list[T]:
        """One task for each item, reading no training rows."""

    def keep_in_memory(self, spare_bytes: int = 0) -> bool:
        """Hold the encoded rows for later passes, if they fit beside `spare_bytes` a task."""

    def packed(
        self, pack: Callable[[FeatureBlock], FeatureBlock], row_bytes: int, spare_bytes: int
    ) -> AbstractContextManager[bool]:
        """Within it every x is `pack(x)`, of `row_bytes` a row. Gives whether the rows are held."""

    def require_memory(self, task_bytes: float, what: str, remedy: str) -> None:
        """Refuse the plan unless every running task can hold that much."""

    def warn(self, message: str) -> None:
        """Add to the result's warnings."""

    def tell(self, message: str) -> None:
        """Say something now, beside the progress bars."""


@dataclass(frozen=True)
class ReportTable:
    """Something that `show` prints and its JSON holds."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]


class Predictor(ABC):
    """A fitted g, from x to one score a class. Immutable, picklable and safe across threads."""

    # A frozen dataclass of this model's own options, which checks them in `__post_init__`.
    Options: ClassVar[type]
    # How an update works: "summary" merges moments, "append" is given the new rows under the
    # old φ, "refit" is given all the rows and `previous`; None refuses.
    updates: ClassVar[str | None] = None
    takes_random_features: ClassVar[bool] = False
    # Whether only the order of a column's values matters, so that φ need not scale and round them.
    scale_free: ClassVar[bool] = False
    # Its part of the stored format, unless it overrides `state` and `restore`.
    stored_values: ClassVar[StoredKeys] = StoredKeys()
    stored_arrays: ClassVar[StoredKeys] = StoredKeys()

    @classmethod
    @abstractmethod
    def fit(cls, training: Training, options: Any) -> Self: ...

    @classmethod
    def uses_folds(cls, options: Any) -> bool:
        """Whether `--folds` and `--group` mean anything under these options."""
        return False

    @abstractmethod
    def score(self, x: FeatureBlock) -> Floats:
        """(n, K) scores; the largest wins, and the first on a tie."""

    @property
    def has_probabilities(self) -> bool:
        return False

    def probabilities(self, scores: Floats) -> Floats:
        """(n, K) probabilities of the κ-weighted fit. By default scores are log odds."""
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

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
        return cls(**cls.stored_values.read(state), **arrays)

    def facts(self) -> Json:
        """This model's keys in the result of `fit` and `show`, such as the chosen `l2`."""
        return {}

    def linear_form(self) -> tuple[Floats, Floats] | None:
        """θ (d, m) and b (m,), where the predictor is θᵀx + b."""
        return None

    def tables(self, encoder: Encoder, classes: Classes) -> list[ReportTable]:
        """What `show` prints beyond the facts and the linear form."""
        return []
