from dataclasses import dataclass

from streamclf.options import ModelOptions, count, number


@dataclass(frozen=True, kw_only=True)
class BoostingOptions(ModelOptions):
    trees: int | None = count(None, "The most rounds; it stops early [1000].", high=10**6)
    leaves: int = count(
        31, "The most leaves in a tree [31].", none_is_default=False, low=2, high=4096
    )
    learning_rate: float = number(0.1, "RATE", "Each tree's share [0.1].", low=1e-6, high=1)
    min_leaf: int | None = count(
        None, "The least rows in a leaf [20; fewer under 200 rows].", high=10**9
    )
    sample_rows: int | None = count(
        None, "The rows that trees are grown on at a time [what fits].", low=100, high=2**31 - 1
    )

    @property
    def uses_groups(self) -> bool:
        return True
