"""A table whose values come in runs, as pruning likes them, and conditions on it."""

import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa

COLUMNS = {
    "i": (pa.int16(), [-3, 0, 1, 2, 7], ["-3", "0", "1.5", "7", "99999"]),
    "u": (pa.uint64(), [0, 5, 2**63, 2**64 - 1], ["5", str(2**63), "-1"]),
    "f": (pa.float64(), [-1.5, -0.0, 0.1, 3.0, float("nan")], ["0", "0.1", "-1.5", "3"]),
    "s": (pa.string(), ["", "a", "é" * 80, "é" * 81, "z"], ["''", "'a'", "'b'", f"'{'é' * 81}'"]),
    "m": (pa.decimal128(20, 2), [Decimal("-1.25"), Decimal("0.10")], ["-1.25", "0.1", "0.101"]),
    "d": (pa.date32(), [date(1960, 1, 1), date(2024, 3, 1)], ["'1960-01-01'", "'2000-01-01'"]),
    "t": (
        pa.timestamp("us"),
        [datetime(2024, 3, day) for day in (1, 2)],
        ["'2024-03-02 00:00:00'"],
    ),
    "b": (pa.bool_(), [True, False], ["True", "False"]),
}
OPERATORS = ["==", "!=", "<", "<=", ">", ">="]


def random_table(rows, seed):
    draw = random.Random(seed)
    columns = {}
    for name, (kind, values, _) in COLUMNS.items():
        runs = ([draw.choice([*values, None])] * draw.randint(1, 12) for _ in range(rows))
        columns[name] = pa.array([value for run in runs for value in run][:rows], kind)
    return pa.table(columns)


def random_condition(draw, depth=2):
    name = draw.choice(list(COLUMNS))
    literals = COLUMNS[name][2]
    if depth and draw.random() < 0.6:
        first, second = random_condition(draw, depth - 1), random_condition(draw, depth - 1)
        return f"{draw.choice(['', 'not '])}({first} {draw.choice(['and', 'or'])} {second})"
    return draw.choice(
        [f"{name} {op} {draw.choice(literals)}" for op in OPERATORS]
        + [f"{name} {word} [{', '.join(draw.choices(literals, k=2))}]" for word in ("in", "not in")]
        + [f"{name} is None", f"{name} is not None", f"i {draw.choice(OPERATORS)} f"]
    )
