from dataclasses import dataclass

from streamclf.api.classifier import Classifier


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingClassifier(Classifier):
    """Gradient-boosted trees on log loss, for data of any size.

    Rows that fit in memory go to LightGBM as they are. Otherwise each stage scores all the rows,
    and LightGBM grows a few trees on a sample that favours the rows that are fitted worst.

    Parameters
    ----------
    trees : the most rounds, each with a tree a class, or one for two classes. The fit stops early
        on held-out rows. None is 1,000, or 100 where the rows are too few to hold any out.
    leaves : the most leaves in a tree.
    learning_rate : the share of each tree's Newton step that is taken.
    min_leaf : the least number of rows in a leaf. None is 20, or a tenth of fewer than 200 rows.
    sample_rows : the rows in a stage's sample; None is what the memory limit allows.
    group : a column whose values are each held out whole, or not at all.

    After a fit, `trees_`, `stages_` and `sample_rows_` say what was used.
    """

    trees: int | None = None
    leaves: int = 31
    learning_rate: float = 0.1
    min_leaf: int | None = None
    sample_rows: int | None = None
    group: str | None = None

    _name = "boosting"
