"""How far a fit has come: what its progress shows, and what a later run resumes from."""

from dataclasses import dataclass, field

import numpy as np

from streamclf.arrays import Floats
from streamclf.models.parts import Checkpoint

Stage = tuple[float, int]  # λ, and the fold that is held out or else -1


@dataclass
class Journal:
    checkpoint: Checkpoint
    passes: int = 0  # in all
    stage: Stage | None = None
    stage_passes: int = 0
    point: Floats | None = None  # the best of this stage, or else of the one before
    value: float | None = None
    # Of each finished stage that held a fold out: that fold's loss, and whether it converged.
    judged: dict[Stage, tuple[float, bool]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (saved := self.checkpoint.load()) is not None:
            l2, fold, passes, stage_passes = saved["progress"].tolist()
            self.passes, self.stage_passes = int(passes), int(stage_passes)
            self.stage, self.point = (l2, int(fold)), saved["point"]
            self.judged = {(a, int(b)): (c, bool(d)) for a, b, c, d in saved["judged"].tolist()}

    def begin(self, stage: Stage) -> Floats | None:
        """The point that an earlier run had reached in this stage, if any."""
        if stage == self.stage:
            # That point is measured again, which is not counted twice.
            self.passes, self.stage_passes = self.passes - 1, self.stage_passes - 1
            return self.point
        self.stage, self.stage_passes, self.value = stage, 0, None
        return None

    def next_title(self) -> str:
        assert self.stage is not None
        self.passes, self.stage_passes = self.passes + 1, self.stage_passes + 1
        l2, fold = self.stage
        what = "Fitting" if fold < 0 else f"Trying --l2 {l2:.2g} on fold {fold + 1}"
        loss = "" if self.value is None else f", loss {self.value:.7g}"
        return f"{what}, pass {self.stage_passes}{loss}"

    def reached(self, point: Floats, value: float) -> None:
        assert self.stage is not None
        self.point, self.value = point, value
        progress = np.array([*self.stage, self.passes, self.stage_passes], np.float64)
        judged = np.array([[*stage, *found] for stage, found in self.judged.items()], np.float64)
        self.checkpoint.save({"point": point, "progress": progress, "judged": judged})
