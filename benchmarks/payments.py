"""Card payments with 1% fraud: two ids, tags, a memo, a heavy tail and an interaction.

The log odds are a sum of one effect for each id, tag and word, and a few rules. `p_true` is the
probability itself, which gives the ceiling on quality and must be kept out of a fit.
"""

import argparse
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

DAYS, ROWS_A_DAY = 20, 50_000
FIRST_DAY = np.datetime64("2026-03-01")
TRAIN, TEST = "day < '2026-03-17'", "day >= '2026-03-19'"
CHANNEL_SHARES = {"web": 0.4, "app": 0.3, "pos": 0.25, "phone": 0.05}
COUNTRIES = ("US", "GB", "DE", "FR", "BR", "IN", "NG", "JP", "CA", "MX", "ES", "IT")
DEVICES = ("ios", "android", "desktop", "other", None)
RISKY_PAIRS = (("web", "android"), ("app", "ios"))


@dataclass(frozen=True)
class Population:
    """Values with shares ∝ 1/(rank + offset), each of which adds its effect to the log odds."""

    effects: np.ndarray
    offset: int

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        shares = 1 / (np.arange(len(self.effects)) + self.offset)
        return rng.choice(len(shares), count, p=shares / shares.sum())


@cache
def _populations() -> dict[str, Population]:
    world, populations = np.random.default_rng(0), {}
    for name, size, offset, risky_share, risk, scale in [
        ("user", 120_000, 2000, 0.03, 2.5, 1),
        ("merchant", 60_000, 300, 0.04, 2.5, 1),
        ("tag", 200, 10, 0.05, 1.5, 1),
        ("word", 5_000, 10, 0.02, 1.5, 0.5),
        ("country", len(COUNTRIES), 1, 0.2, 0.7, 1),
    ]:
        effects = world.normal(0, 0.3, size) + risk * (world.random(size) < risky_share)
        populations[name] = Population(scale * effects, offset)
    return populations


def payments_table(day: int, rows: int) -> pa.Table:
    rng, log_odds = np.random.default_rng([6, day]), np.full(rows, -7.3)

    def draw(name: str, owners: np.ndarray) -> np.ndarray:
        """A value for each of `owners`, which are the rows that take its effect."""
        population = _populations()[name]
        drawn = population.draw(rng, len(owners))
        np.add.at(log_odds, owners, population.effects[drawn])
        return drawn

    def draw_lists(name: str, shortest: int, longest: int) -> pa.Array:
        lengths = rng.integers(shortest, longest, rows, endpoint=True)
        items = _named(name[0], draw(name, np.arange(rows).repeat(lengths)))
        return pa.ListArray.from_arrays(pa.array([0, *lengths.cumsum()], pa.int32()), items)

    user, merchant, country = (draw(n, np.arange(rows)) for n in ("user", "merchant", "country"))
    tags, words = draw_lists("tag", 0, 4), draw_lists("word", 2, 7)
    channel = rng.choice(list(CHANNEL_SHARES), rows, p=list(CHANNEL_SHARES.values()))
    device = rng.choice(np.array(DEVICES), rows)
    second = np.sort(rng.integers(24 * 3600, size=rows))
    amount = (rng.lognormal(3, 1.2, rows) * (rng.pareto(1.3, rows) + 1)).round(2)
    age = rng.exponential(400, rows).round()
    log_odds += (np.log1p(amount) - 3.8) / 2
    log_odds[second < 5 * 3600] += 0.7
    log_odds[age < 30] += 1
    for pair in RISKY_PAIRS:
        log_odds[(channel == pair[0]) & (device == pair[1])] += 2
    p_true = 1 / (1 + np.exp(-log_odds))
    return pa.table(
        {
            "txn_id": np.arange(day * rows, (day + 1) * rows),
            "ts": pa.array(FIRST_DAY + day + second.astype("m8[s]"), pa.timestamp("s", "UTC")),
            "user_id": user + 10_000_000,
            "merchant_id": _named("m", merchant),
            "amount": amount,
            "account_age": pa.array(age, mask=rng.random(rows) < 0.05),
            "channel": channel,
            "country": pa.array(COUNTRIES).take(country),
            "device": pa.array(device, pa.string()),
            "tags": tags,
            "memo": pc.binary_join(words, " "),
            "p_true": p_true,
            "fraud": rng.random(rows) < p_true,
        }
    )


def _named(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def write_payments(folder: Path, rows_a_day: int = ROWS_A_DAY, days: int = DAYS) -> None:
    for day in range(days):
        partition = folder / f"day={FIRST_DAY + day}"
        partition.mkdir(parents=True, exist_ok=True)
        pq.write_table(payments_table(day, rows_a_day), partition / "part-0.parquet", 125_000)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.payments", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows-a-day", type=int, default=ROWS_A_DAY)
    parser.add_argument("--days", type=int, default=DAYS)
    write_payments(**vars(parser.parse_args()))
