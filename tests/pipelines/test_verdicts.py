"""How often the gate and the check of labels err, on simulated days."""

from datetime import date, timedelta

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import mannwhitneyu, norm

from pipelines.verdicts import label_doubt, reasons_to_hold, skill
from streamclf.jobs.evaluate.against import PairedSums
from streamclf.summaries.scores import ScoredRows
from tests.jobs.test_against import auc

DAYS = [date(2026, 3, 1) + timedelta(n) for n in range(7)]
RATE = 0.05


def draw(random, rows=2000):
    y = 1 * (random.random(rows) < RATE)
    return random.normal(size=(rows, 3)) + y[:, None], y


def lda(x, y):
    means = x[y == 0].mean(axis=0), x[y == 1].mean(axis=0)
    weights = np.linalg.solve(np.cov((x - np.stack(means)[y]).T), means[1] - means[0])
    return lambda rows: (rows - sum(means) / 2) @ weights + logit(y.mean())


def figures(margins, y):
    counts = {"false": int((y == 0).sum()), "true": int(y.sum())}
    return {"rows": len(y), "class_counts": counts, "auc": auc(margins, y, np.ones(len(y)))}


def compared(candidate, published, x, y):
    margins, ones = np.column_stack([candidate(x), published(x)]), np.ones(len(y))
    signed = margins * (2 * y[:, None] - 1)
    gain, otherwise = (np.diff(np.logaddexp(0, s))[:, 0] for s in (-signed, signed))
    differences = [-np.diff(1.0 * (signed > 0))[:, 0], gain, (gain**2 + otherwise**2) / 2]
    rows = ScoredRows(margins, y, ones, np.arange(len(y)))
    sums = PairedSums.of(np.column_stack(differences), ones, rows, 200)
    own, other = (figures(column, y) for column in margins.T)
    gains = sums.accuracy_gain() | sums.log_loss_gain() | sums.auc_gain(own["auc"] - other["auc"])
    return own | {"against": gains}


@pytest.mark.parametrize(("visible", "least", "most"), [(1, 0, 0.1), ([1, 1, 0], 0.95, 1)])
def test_a_sound_candidate_is_seldom_held_back_and_one_that_lost_a_column_is(visible, least, most):
    random, held = np.random.default_rng(0), []
    for _ in range(100):
        published, whole = lda(*draw(random)), lda(*draw(random))

        def candidate(rows, whole=whole):
            return whole(rows * visible)

        by_day = {day: compared(candidate, published, *draw(random)) for day in DAYS[:2]}
        held.append(any(reasons_to_hold(by_day, 0.01)))
    assert least <= np.mean(held) <= most


def test_skill_is_the_mann_whitney_statistic():
    x, y = draw(np.random.default_rng(0), 200)
    test = mannwhitneyu(x[y == 1, 0], x[y == 0, 0], use_continuity=False, method="asymptotic")

    assert 2 * norm.sf(skill(figures(x[:, 0], y))) == pytest.approx(test.pvalue)


@pytest.mark.parametrize(
    ("positives", "found", "doubted"),
    [
        ([100, 90, 110, 60, 100, 100, 100], 9, False),
        ([100, 90, 110, 10, 100, 100, 100], 3, True),
        ([100, 90, 110, 10, 12, 9, 11], 3, False),
        ([100, 90, 110, 0, 0, 0, 0], 0, True),
        ([3, 2, 4, 0, 3, 2, 1], 0, False),
        ([100, 90, 110, 1000, 100, 100, 100], 0, True),
        ([100, 90, 110, 1000, 100, 100, 100], 9, False),
    ],
    ids=["sound", "partial", "lasting fall", "stopped", "rare class", "noise", "real wave"],
)
def test_a_days_share_of_positives_is_set_beside_its_neighbours(positives, found, doubted):
    checks = {
        day: {"class_counts": {"false": 2000 - count, "true": count}, "skill": found}
        for day, count in zip(DAYS, positives, strict=True)
    }
    assert bool(label_doubt(DAYS[3], checks)["doubt"]) == doubted
