from collections.abc import Collection, Iterator
from dataclasses import dataclass

from streamclf.models.shared_options import PenaltyOptions


@dataclass(frozen=True, kw_only=True)
class LogisticOptions(PenaltyOptions):
    def warnings(self, given: Collection[str]) -> Iterator[str]:
        if self.l2 == 0 and self.tol is not None:
            yield "--tol has no effect at --l2 0: only the last digits show if a best fit exists."
