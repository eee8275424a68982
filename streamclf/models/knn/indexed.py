"""What a k-NN fit finds: the indexed rows, and how to search them."""

from dataclasses import dataclass

from streamclf.arrays import Floats, Json
from streamclf.models.knn.options import SearchEffort
from streamclf.models.knn.store.collection import Partitions
from streamclf.models.knn.store.ids import Ids


@dataclass(frozen=True)
class IndexedRows:
    """The state of a k-NN model, to which `NearestNeighbours` adds searching and storing."""

    partitions: Partitions
    k: int
    vote: str
    classes: tuple[str, ...]  # the text of each class, by which an update renumbers classes
    kappa: Floats  # the weight of each class
    index: str
    seed: int
    curve: list[Json] | None = None  # under `--k auto`, the cross-validated error of each k
    effort: SearchEffort | None = None  # None searches every partition exactly
    recall: float = 1.0  # the measured share of the true neighbours that a search finds
    visited: float | None = None  # the mean number of partitions that a query visits; None is all
    reason: str | None = None  # why `--index auto` chose this index
    ids: Ids | None = None
    withheld: float | None = None  # the share of rows kept out of the indexes, to measure recall
