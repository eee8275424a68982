"""What a user chooses for k-NN, and how hard the fit found that it must search."""

from dataclasses import dataclass

from streamclf.errors import UsageError
from streamclf.options import check_choice, check_count, check_number

VOTES = ("uniform", "distance")
METRICS = ("euclidean", "cosine", "manhattan")
INDEXES = ("auto", "exact", "nndescent", "cells")
MOST_PARTITION_ROWS = 2**31 - 1


@dataclass(frozen=True)
class KNNOptions:
    k: int | str = 5
    vote: str = "uniform"
    metric: str = "euclidean"
    index: str = "auto"
    recall: float = 0.98
    partition_rows: int | None = None

    def __post_init__(self) -> None:
        check_count("--k", self.k, auto=True)
        check_choice("--vote", self.vote, VOTES)
        check_choice("--metric", self.metric, METRICS)
        check_choice("--index", self.index, INDEXES)
        check_number("--recall", self.recall, high=1)
        if self.recall == 0:
            raise UsageError("--recall is a share of the true neighbours above 0, such as 0.98.")
        if self.partition_rows is not None:
            check_count("--partition-rows", self.partition_rows, high=MOST_PARTITION_ROWS)
        if self.metric == "manhattan" and self.index not in ("auto", "exact"):
            raise UsageError(
                f"--index {self.index} cannot search by manhattan distance. "
                "Use --index exact, or another --metric."
            )


@dataclass(frozen=True)
class SearchEffort:
    """How far the approximate indexes look. Each reads its own fields."""

    probes: int  # cells: how many of the nearest cells are searched
    epsilon: float  # nndescent: how far past the k-th best distance the walk goes on
    leaves: int  # nndescent: how many leaves of the tree the walk starts from
