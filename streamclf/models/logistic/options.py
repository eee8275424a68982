from dataclasses import dataclass

from streamclf.models.shared_options import PenaltyOptions


@dataclass(frozen=True, kw_only=True)
class LogisticOptions(PenaltyOptions):
    pass
