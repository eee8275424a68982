"""Write the two CSV files of the README's first job, from the demo's flights."""

import argparse
from pathlib import Path

import duckdb

DAYS = {"past.csv": "day <= 7", "new.csv": "day between 8 and 14"}
COLUMNS = "carrier, origin, dest, distance, dep_delay, hour, arr_delay > 15 as late"


def write_tables(folder: Path) -> None:
    january = duckdb.read_parquet(str(folder / "flights" / "month=1" / "*.parquet"))
    for name, days in DAYS.items():
        arrived = january.filter(f"{days} and arr_delay is not null")
        arrived.project(COLUMNS).write_csv(str(folder / name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.first_job", description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds flights/")
    write_tables(parser.parse_args().folder)
