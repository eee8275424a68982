"""What a model is given to learn from. It does not know where the rows are or what reads them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

from streamclf.arrays import Array, Floats, Json
from streamclf.blocks.block import FeatureBlock
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import FEWER_CLASSES, Classes
from streamclf.features.labels.constellations import Embedding, constellation
from streamclf.features.scatter import Scatter
from streamclf.models.examples import Examples
from streamclf.models.parts import Checkpoint, Part, PartStore
from streamclf.summaries.columns import ColumnMoments


class Summary(Protocol):
    def merge(self, other: Self) -> Self:
        """The summary of these rows followed by the other's. Changes neither."""


S = TypeVar("S", bound=Summary)
T = TypeVar("T")
Stream = Callable[[], Iterator["Examples"]]
PartMaker = Callable[[Iterator["Examples"], int, int], Mapping[str, Array]]


@dataclass(frozen=True)
class Facts:
    """What is known before any pass. In an update it covers the old rows and the new."""

    classes: Classes
    class_rows: Array  # (K,)
    class_totals: Floats  # (K,) Σ w
    kappa: Floats  # (K,) class weights κ
    seed: int
    folds: int
    needs_every_fold: bool = True  # false if neither --folds nor --group was given
    # In an update: the old predictor, and its φ unless the classes have changed.
    previous: Any = None
    previous_encoder: Encoder | None = None
    forgotten: Sequence[tuple[int, int]] = ()  # ranges of its stored rows to drop
    tuning: Json = field(default_factory=dict)  # what a contest chose for this model
    # In a contest: the held-out rows under this fit's φ, for a model that stops early.
    validation: Callable[[], Examples] | None = None

    @property
    def rows(self) -> int:
        return int(self.class_rows.sum())

    @property
    def weight(self) -> float:
        """W = Σ w."""
        return float(self.class_totals.sum())


class Passes(Protocol):
    """The ways to read the rows.

    Functions handed to them go to other processes, so they are module-level functions or partials
    of them; they may run twice, and on several threads at once.
    """

    @property
    def width(self) -> int:
        """The width of x as far as is known yet: null indicators may add to it."""

    @property
    def slots(self) -> int:
        """How much of that width is hashed or sparse."""

    @property
    def how_to_shrink(self) -> str:
        """The remedy for a refusal: how to get fewer classes, levels or numbers."""

    def plan_scatter(
        self, *, by_class: bool = False, by_fold: bool = False, optional: bool = False
    ) -> None:
        """In `Predictor.plan`: ask for the first and second moments of x, or get a `LimitError`.

        An `optional` scatter is given up if null indicators make it too large during its pass.
        """

    def plan_column_moments(self, *, of_slots: bool = False) -> None:
        """In `Predictor.plan`: ask for each column's moments by class, or get a `LimitError`."""

    def encoder(self) -> Encoder:
        """φ, which is finished after `Predictor.plan` and before `Predictor.fit`."""

    def scatter(self) -> Scatter | None:
        """The moments of x, if they were planned. In an update they cover the old rows too."""

    def column_moments(self) -> ColumnMoments:
        """The moments of each raw column by class. In an update they cover the old rows too."""

    def reduce(
        self, summarise: Callable[[Iterator[Examples]], S], title: str, summary_bytes: int = 0
    ) -> S:
        """One pass: summarise each run of batches (perhaps of none), and merge in row order."""

    def shard_rows(self, most: int | None = None) -> list[int]:
        """The rows in each shard, after cutting them anew to at most `most` rows if given."""

    def round(
        self,
        work: Callable[[int, Sequence[Stream]], T],
        groups: Sequence[Sequence[int]],
        title: str,
    ) -> list[T]:
        """One task for each group of shard numbers: `work(its index, its shards' streams)`.

        Their x has no slots, so no text is split for it.
        """

    def stage(self, title: str) -> AbstractContextManager[None]:
        """Show the rounds within it, which go over the rows once between them, as one pass."""

    def cache(self, spare_bytes: int, summary_bytes: int) -> None:
        """Keep the encoded rows for `reduce`: in memory, if they fit beside `spare_bytes` a task.

        Else on each worker's disk, where encoding them again would cost more.
        """

    def packed(
        self, pack: Callable[[FeatureBlock], FeatureBlock], row_bytes: int, spare_bytes: int
    ) -> AbstractContextManager[bool]:
        """Within it every x is `pack(x)`, of `row_bytes` a row. Gives whether the rows are held."""


class Parts(Protocol):
    """For a model that stores its training rows in parts, as k-NN does."""

    def store(self) -> PartStore:
        """Where tasks may put the model's parts."""

    def column_type(self, name: str, option: str) -> Any:
        """The Arrow type of a column that an option names."""

    def column(self, name: str, work: Callable[[Iterator[Any]], T], title: str) -> list[T]:
        """One pass over a column as it is: `work` gets each shard's Arrow arrays, in row order."""

    def build(self, make: PartMaker, rows: int, title: str) -> list[Part]:
        """Cut the rows into even runs of at most `rows`, and store what `make` makes of each.

        `make` gets a run's batches, the position of its first row, and its number of rows.
        """


class Services(Protocol):
    """The memory budget, task runner and warnings that a model may use while it fits."""

    concurrency: int  # tasks that run at once, over all processes
    threads: int  # those of them that share one process, and its memory
    distributed: bool  # whether tasks run in other processes
    local_cores: int  # for work between passes, in the job's own process
    warn: Callable[[str], None]  # adds to the result's warnings
    tell: Callable[[str], None]  # says something now, beside the progress bars
    checkpoint: Checkpoint

    @property
    def task_memory(self) -> int:
        """The bytes that one task may hold."""

    def progress(self, title: str, total: int, unit: str) -> AbstractContextManager[Any]:
        """A bar for work between passes. It gives the function that advances it."""

    def require_memory(self, task_bytes: float, what: str, remedy: str) -> None:
        """Refuse the plan unless every running task can hold that much."""

    def hold(self, size: int, what: str, remedy: str) -> None:
        """Set aside bytes that a process's tasks share for the rest of the fit, or refuse."""

    def keep(self, size: int) -> None:
        """Mark that many held bytes as outliving the fit, so that no later fit may use them."""

    def member(self, name: str) -> AbstractContextManager[None]:
        """For fitting one member of a model. It gets its own checkpoint, and returns its memory."""

    def map(self, work: Callable[[Any], T], items: Sequence[Any], title: str) -> list[T]:
        """One task for each item, reading no training rows."""


@dataclass(frozen=True)
class Training:
    facts: Facts
    passes: Passes
    job: Services
    parts: Parts

    def plan_constellation(self, embedding: Embedding) -> Floats:
        """ψ, with memory set aside for it: a one-hot one grows with the square of the classes."""
        count = len(self.facts.classes)
        if embedding is None or (isinstance(embedding, str) and "one-hot" in embedding):
            what = f"A one-hot vector for each of {count:,} classes"
            copies = 1 if embedding in (None, "one-hot") else 2
            self.job.hold(copies * 8 * count**2, what, FEWER_CLASSES)
            self.job.keep(8 * count**2)
        return self.constellation(embedding)

    def constellation(self, embedding: Embedding) -> Floats:
        return constellation(embedding, self.facts.classes)
