"""How a model turns its scores into classes and probabilities."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from streamclf.arrays import Array, Floats, Json

# The predictor's own map from scores to probabilities, if it has one.
Link = Callable[[Floats], Floats] | None


@dataclass(frozen=True)
class Policy:
    """The largest score wins, and the first class on a tie."""

    @property
    def calibrated(self) -> bool:
        return False

    @property
    def abstains(self) -> bool:
        return False

    def after_update(
        self, kappa: Floats, class_totals: Floats, same_classes: bool
    ) -> tuple[Policy, str | None]:
        """The policy for the updated model, and a warning if any of it had to be dropped."""
        return self, None

    def decide(self, scores: Floats, link: Link) -> Array:
        """Each row's class number; -1 abstains."""
        return scores.argmax(axis=1)

    def probabilities(self, scores: Floats, link: Link) -> Floats | None:
        return link(scores) if link else None

    def facts(self) -> Json:
        return {"rule": "largest-score"}

    def state(self) -> tuple[Json, dict[str, Array]]:
        return {}, {}

    @staticmethod
    def restore(state: Json, arrays: Mapping[str, Array]) -> Policy:
        return Policy()
