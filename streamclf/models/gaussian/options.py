from dataclasses import dataclass

from streamclf.options import ModelOptions, number


@dataclass(frozen=True, kw_only=True)
class ShrinkageOptions(ModelOptions):
    shrinkage: float | str = number(
        "auto", "S|auto", "Shrinks the covariance, from 0 to 1 [auto].", high=1, auto=True
    )


class NaiveBayesOptions(ModelOptions):
    """Naive Bayes has no options of its own."""
