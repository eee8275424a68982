"""The options of a blend. A contest tunes it, so it has none but those for holding rows out."""

from dataclasses import dataclass

from streamclf.options import ModelOptions


@dataclass(frozen=True, kw_only=True)
class BlendOptions(ModelOptions):
    @property
    def uses_folds(self) -> bool:
        return True
