"""Boosting as a contest tunes it: a weighted sum of forests of two shapes, bagged on small data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streamclf.arrays import Floats, Json
from streamclf.models.boosting.binning import MOST_BINS
from streamclf.models.boosting.features import BoostingFeatures
from streamclf.models.boosting.stages import Boosted, boost
from streamclf.models.options import BoostingOptions
from streamclf.models.training import Training

_FEW_ROWS = 10_000
_BAGGED_ROWS, _MOST_BAGS = 15_000, 3  # bags are grown until they have seen about this many rows
_MOST_GROWTH = 1.5  # of the rows since the contest, within which its number of rounds still holds


@dataclass(frozen=True)
class TreeMember:
    """One forest of the sum. A fit stores these fields, so that an update grows the same."""

    is_random: bool  # whether cuts are drawn at random, which gives smoother boundaries
    weight: float = 1
    pace: float = 1  # multiplies the learning rate, where trees are costly
    rounds: int | None = None  # the most to grow
    rows: int = 0  # for which `rounds` is the best number, if the contest found that

    def options(self, rows: int) -> BoostingOptions:
        if self.is_random:
            leaves, rate, min_leaf = 48, 0.1, 3
        else:
            leaves, rate, min_leaf = (16, 0.07, 5) if rows < _FEW_ROWS else (28, 0.1, 10)
        return BoostingOptions(leaves=leaves, learning_rate=rate * self.pace, min_leaf=min_leaf)

    def parameters(self, features: BoostingFeatures, rows: int) -> Json:
        """LightGBM's parameters beyond those that the options set."""
        if self.is_random:
            return {"max_bin": _bins(rows), "extra_trees": True, "feature_fraction": 0.7}
        usable = np.ones(features.width)
        usable[features.numbers - features.axes : features.numbers] = 0
        sampling = {"max_bin": _bins(rows), "feature_fraction": 0.7}
        if rows < _FEW_ROWS:  # on more rows, leaving some out of each tree only blurs its cuts
            sampling |= {"feature_fraction": 0.8, "bagging_fraction": 0.8, "bagging_freq": 1}
        return sampling | ({"feature_contri": usable.tolist()} if features.axes else {})


def _bins(rows: int) -> int:
    """Few rows get few bins, since a tree's time goes to its bins as well as to its rows."""
    return int(np.clip(rows // 16, 64, MOST_BINS))


def round_cost(rows: int, features: int, classes: int) -> float:
    """The work of a round of trees, in millions of values."""
    return (1 if classes == 2 else classes) * features * (rows + 32 * _bins(rows)) / 1e6


def boost_members(
    training: Training, members: Sequence[TreeMember], features: BoostingFeatures, kappa: Floats
) -> Boosted:
    """Grow each member, and join them into one forest."""
    facts, grown = training.facts, []
    for number, member in enumerate(members):
        options = member.options(facts.rows)
        knows_rounds = facts.rows <= _MOST_GROWTH * member.rows
        if knows_rounds or not member.rows:
            options = replace(options, trees=member.rounds)
        bags = int(np.clip(_BAGGED_ROWS // facts.rows, 1, _MOST_BAGS)) if knows_rounds else 1
        for bag in range(bags):
            extra = member.parameters(features, facts.rows) | {"seed": (facts.seed + bag) % 2**31}
            with training.job.member(f"trees{number}-{bag}"):
                done = boost(training, options, features, kappa, extra, not knows_rounds)
            forest = replace(done.forest, values=done.forest.values * (member.weight / bags))
            grown.append(replace(done, forest=forest))
    return Boosted(
        grown[0].forest.then(*(each.forest for each in grown[1:])),
        max(each.stages for each in grown),
        max(each.sample_rows for each in grown),
    )
