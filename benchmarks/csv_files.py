"""Times a fit on a 2 GB CSV with quoted line breaks, beside DuckDB's conversion and a fit on that.

Run it as `python -m benchmarks.csv_files`. It exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile

import duckdb

from benchmarks.processes import measure

ROWS = 16_500_000
LIMIT_BYTES = 600_000_000
MOST_RATIO = 1.3
TIMEOUT = 1800
ORDERS = """
    SELECT i AS id, round(random() * 1000, 2) AS amount, (random() * 9)::INT AS items,
        random() AS a, random() AS b, (random() * 1e5)::INT AS views,
        ['Oslo', 'Lyon', 'Porto'][1 + i % 3] AS city, DATE '2026-01-01' + (i % 300)::INT AS day,
        'left at the door, ' || chr(10) || 'second "line" ' || (i % 50) AS note,
        if(random() < i % 3 / 3 + 0.1, 'returned', 'kept') AS outcome
    FROM range(?) AS numbers(i)"""
CONVERT = "import duckdb, sys; duckdb.read_csv(sys.argv[1]).to_parquet(sys.argv[2])"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows")
    parser.add_argument("--model", default="logistic")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text, parquet = f"{folder}/orders.csv", f"{folder}/orders.parquet"
        orders = duckdb.sql(ORDERS, params=[int(ROWS * options.scale)])
        assert orders is not None
        orders.write_csv(text)
        fit = [sys.executable, "-m", "streamclf", "fit", "--label", "outcome", "--overwrite"]
        fit += ["--model", options.model, "--memory-limit", str(LIMIT_BYTES), "-o", f"{folder}/m"]
        commands = {
            "DuckDB's conversion": [sys.executable, "-c", CONVERT, text, parquet],
            "fit on Parquet": [*fit, parquet],
            "fit on CSV": [*fit, text],
        }
        runs = {title: measure(command, TIMEOUT, {}) for title, command in commands.items()}
    for title, run in runs.items():
        peak = run["peak_bytes"] / 1e6
        print(f"{title:22}{run['seconds']:7.1f} s{run['cpu']:7.1f} CPU-s{peak:6.0f} MB")
    *apart, direct = runs.values()
    ratio = direct["seconds"] / sum(run["seconds"] for run in apart)
    print(f"CSV takes {ratio:.2f} times as long as the two steps; the target is {MOST_RATIO}.")
    return int(ratio > MOST_RATIO or direct["peak_bytes"] > LIMIT_BYTES)


if __name__ == "__main__":
    sys.exit(main())
