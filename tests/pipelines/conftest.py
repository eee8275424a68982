"""A small lake of daily partitions. The schedulers' environments use it too, without streamclf."""

import json
import os
import random
import sys
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

STREAMCLF = [os.environ.get("STREAMCLF_PYTHON", sys.executable), "-m", "streamclf"]

# Runs the real command. While the marker names it, its success is then lost, as in a network fault.
FLAKY = """
marker=$1; shift
"$@" || exit
if [ -f "$marker" ] && [ "$(cat "$marker")" = "$4" ]; then rm "$marker"; exit 75; fi
"""


class Lake:
    ROWS = 1000

    def __init__(self, root):
        self.root, self.config = root, root / "daily.toml"
        self.published = root / "models" / "published"
        self.fault = root / "fault"
        for day in range(1, 9):
            self.write(day)
        self.settings = {
            **{name: str(self.root / name) for name in ("data", "models", "scores")},
            "fit": ["--label", "late", "--features", "delay,carrier", "--model", "least-squares"],
            "predict": ["--keep", "id"],
            "max_false_alarm": 0.05,
            "command": ["sh", "-c", FLAKY, "sh", str(self.fault), *STREAMCLF],
            "retries": 1,
            "retry_seconds": 0.1,
        }
        self.configure()

    @staticmethod
    def day(number):
        return date(2026, 3, number)

    def configure(self, **changes):
        self.settings |= changes
        settings = {name: value for name, value in self.settings.items() if value is not None}
        self.config.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items()))

    def write(self, day, drift=0, delay=float, label=bool, third_class=None):
        """`drift` moves the rows that are not late toward the late ones, raising false alarms."""
        rng = random.Random(day)
        late = [rng.random() < 0.3 for _ in range(self.ROWS)]
        table = {
            "id": self.ids(day),
            "delay": [delay(rng.gauss(2 if is_late else drift, 1)) for is_late in late],
            "carrier": rng.choices("abc", k=self.ROWS),
            "late": [
                third_class if third_class and row % 10 == 0 else label(is_late)
                for row, is_late in enumerate(late)
            ],
        }
        folder = self.root / "data" / f"day={self.day(day)}"
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(table), folder / "part.parquet")

    def ids(self, day):
        return list(range(day * self.ROWS, (day + 1) * self.ROWS))

    def scored_ids(self, day):
        parts = sorted((self.root / "scores" / f"day={self.day(day)}").glob("*.parquet"))
        return [row for part in parts for row in pq.ParquetFile(part).read()["id"].to_pylist()]

    def latest(self):
        return date.fromisoformat((self.published / "latest").readlink().name).day

    def published_bytes(self):
        files = [file for file in self.published.rglob("*") if file.is_file()]
        return {file: file.read_bytes() for file in files}, self.latest()


@pytest.fixture
def lake(tmp_path, monkeypatch):
    lake = Lake(tmp_path)
    monkeypatch.setenv("STREAMCLF_DAILY_CONFIG", str(lake.config))
    return lake
