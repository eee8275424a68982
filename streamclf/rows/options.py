"""The options that say how rows are weighted, held out and turned into features."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from streamclf.features.options import FeatureOptions
from streamclf.options import ByClass, by_class, check_class_weight, count, option, switch

if TYPE_CHECKING:
    from streamclf.features.uses import ColumnUse

DEFAULT_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class RowOptions(FeatureOptions):
    label: str = ""  # empty where there is none
    weight: str | None = option(None, "COL", "A column of row weights.")
    class_weight: ByClass = option(
        None,
        "balanced|A=1,B=4",
        "Weights by class; 1 if not named.",
        check_class_weight,
        partial(by_class, flag="--class-weight", word="balanced"),
    )
    positive: Any = option(
        None,
        "CLASS",
        "The positive one of two classes [true, 1 or yes; else a rare one; else the last].",
    )
    folds: int | None = count(None, "Folds, where rows are held out [5].", low=2, high=100)
    group: str | None = option(None, "COL", "Hold out rows with the same value together.")
    holdout: str | None = option(
        None,
        "EXPR",
        "auto, blend: Judge the choice on these rows [the latest fifth by date, else folds].",
    )
    keep_summaries: bool = switch(
        False,
        "least-squares, lda, qda, naive-bayes: Summarise each partition, for --sync.",
    )
    seed: int = count(0, "For folds, samples and random starts [0].", low=0, high=2**32 - 1)
    # What --model auto chose: `columns`, the `tuning` of the model, and its `report`.
    choices: dict[str, Any] = field(default_factory=dict)

    @property
    def column_uses(self) -> "dict[str, ColumnUse]":
        from streamclf.features.uses import ColumnUse  # `--help` imports this module

        columns = self.choices.get("columns", {})
        return {name: ColumnUse.from_json(use) for name, use in columns.items()}

    @property
    def id_column(self) -> str | None:
        return None
