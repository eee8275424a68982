"""The user's options for k-NN, and the search settings that a fit chooses."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from streamclf.errors import UsageError
from streamclf.options import ModelOptions, choice, count, number, option, switch

METRICS = ("euclidean", "cosine", "manhattan")


def check_name(flag: str, value: object) -> None:
    if not isinstance(value, str):
        raise UsageError(f"{flag} is the name of a column, not a {type(value).__name__}.")


@dataclass(frozen=True, kw_only=True)
class KNNOptions(ModelOptions):
    k: int | str = count(5, "Neighbours that vote [5].", auto=True)
    vote: str = choice(
        "uniform", "Equal votes, or by 1/distance [uniform].", ("uniform", "distance")
    )
    metric: str = choice("euclidean", "The distance [euclidean].", METRICS)
    index: str = choice("auto", "How to search [auto].", ("auto", "exact", "nndescent", "cells"))
    recall: float = number(0.98, "R", "The recall to reach [0.98].", high=1)
    partition_rows: int | None = count(None, "Rows in a partition [by memory].", high=2**31 - 1)
    partition_by_content: bool | None = switch(
        None, "Make each partition a region of the space [if the index is approximate]."
    )
    id: str | None = option(None, "COL", "Names the rows, for predict --neighbors.", check_name)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.recall == 0:
            raise UsageError("--recall is a share of the true neighbours above 0, such as 0.98.")
        if self.metric == "manhattan" and self.index not in ("auto", "exact"):
            raise UsageError(
                f"--index {self.index} cannot search by manhattan distance. "
                "Use --index exact, or another --metric."
            )

    @property
    def uses_folds(self) -> bool:
        return self.k == "auto"

    def warnings(self, given: Collection[str]) -> Iterator[str]:
        if "recall" in given and (self.index == "exact" or self.metric == "manhattan"):
            yield "--recall has no effect here: the search is exact, and finds every neighbour."
        if self.partition_by_content and (self.index == "exact" or self.metric == "manhattan"):
            yield "--partition-by-content saves no time here: an exact search looks everywhere."


@dataclass(frozen=True)
class SearchEffort:
    """The settings that trade speed for recall, the share of the true neighbours that are found."""

    probes: int  # how many cells to search; nndescent on PCA sketches: more gives more candidates
    epsilon: float  # nndescent: how far past the k-th best distance the graph search continues
    leaves: int  # nndescent: how many leaves of pynndescent's tree the graph search starts from
    reach: int | None = None  # search the partitions of this many nearest cells; None searches all
