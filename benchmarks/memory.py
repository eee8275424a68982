"""Hold the peak memory of every model and command to --memory-limit, over awkward data."""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import shapes
from benchmarks.processes import STOPWATCH
from streamclf.models.table import MODELS, options_class, predictor_class
from streamclf.options import flag
from streamclf.runtime.budget import parse_limit

FIT = "fit {train} --label y --model {model} -o {stored} {quick}"
OF_A_MODEL = {
    "fit": FIT,
    "predict": "predict {stored} {new} --keep * --scores -o {out}",
    "evaluate": "evaluate {stored} {new} --report {out}.json",
    "decide": "decide {stored} {new} --calibrate -o {out}",
    "update": "update {stored} {new} -o {out}",
}
# What these hold does not depend on the model, or they take all the models at once.
OF_THE_DATA = {
    "inspect": "inspect {train} --label y",
    "auto": "fit {train} --label y -o {out}",
    "zarr": "predict {stored} {new} --keep {kept} -o {out}.zarr",
    "compare": "compare {train} --label y --models {model} {quick}",
}
COMMANDS = OF_A_MODEL | OF_THE_DATA
LEANEST = "naive-bayes"  # it must fit every shape, or refusing everything would pass
# `decide` and `auto` hold a sample's scores, which rightly do not fit with thousands of classes.
HOLDS_SCORES = re.compile("A sample of the scores|Choosing a model for")
QUICK = {"epochs": 1, "l2": 1, "trees": 2}  # these save time, and no memory
ROOMY = "4GB"  # a model that is refused is fitted under this, so that its use is measured too


@dataclass(frozen=True)
class Outcome:
    code: int
    peak: int
    cpu: float
    errors: str

    @property
    def refused(self) -> bool:
        return self.code == 2 and bool(re.search("--memory-limit|takes at most", self.errors))

    @property
    def suggested(self) -> list[str]:
        named = re.search(r"--model ([\w -]+) would fit", self.errors)
        return named[1].split(" or ") if named else []

    def __str__(self) -> str:
        note = "" if not self.code else " refused" if self.refused else f" exit {self.code}"
        return f"{self.peak / 1e6:.0f}{note}"


Outcomes = dict[tuple[str, str], Outcome]  # by model, or "" for none, and command


@dataclass(frozen=True)
class Trial:
    """One shape's commands, each in a process of its own."""

    data: Path
    scratch: Path
    options: argparse.Namespace

    def outcomes(self) -> Outcomes:
        found, asked = {}, self.options.commands
        for model in self.options.models:
            for command in filter(asked.__contains__, OF_A_MODEL):
                if command == "update" and predictor_class(model).updates is None:
                    continue
                if command == "fit" or self._has(model):
                    found[model, command] = self._run(command, [model], self.options.limit)
        for command in filter(asked.__contains__, OF_THE_DATA):
            if command != "zarr" or self._has(LEANEST):
                models = self.options.models if command == "compare" else [LEANEST]
                found["", command] = self._run(command, models, self.options.limit)
        return found

    def _has(self, model: str) -> bool:
        if (self.scratch / model / "manifest.json").exists():
            return True
        outcome = self._run("fit", [model], ROOMY)
        if outcome.code and not outcome.refused:
            raise SystemExit(f"{model} could not be fitted on {self.data}: {outcome.errors}")
        return not outcome.code

    def _run(self, command: str, models: list[str], limit: str) -> Outcome:
        known = {name for model in models for name in options_class(model).flags()}
        quick = [f"{flag(name)}={value}" for name, value in QUICK.items() if name in known]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            places = {
                "train": self.data / "train.parquet",
                "new": self.data / "new.parquet",
                "model": ",".join(models),
                "stored": self.scratch / models[0],
                "out": Path(folder) / "out",
                "kept": "*" if self.data.name == "text" else "y",
            }
            template = COMMANDS[command].replace("{quick}", " ".join(quick))
            words = [word.format(**places) for word in template.split()]
            words += ["--workers", str(self.options.workers), "--memory-limit", limit]
            program = [*STOPWATCH, sys.executable, "-m", "streamclf", *words]
            done = subprocess.run(program, capture_output=True, text=True, cwd=folder, check=True)
        _, cpu, peak, code = map(float, done.stdout.splitlines()[-1].split())
        outcome = Outcome(int(code), int(peak), cpu, done.stderr)
        said = done.stderr.partition("Error: ")[2].strip()
        title = f"{self.data.name} {command} {places['model']} under {limit}"
        print(f"{title}: {outcome}, {cpu:.1f} s of CPU. {said}", file=sys.stderr)
        return outcome


def faults(found: Outcomes, limit: int) -> Iterator[str]:
    for (model, command), outcome in found.items():
        name = f"{command} {model}".strip()
        if outcome.peak > limit:
            yield f"{name} peaked at {outcome.peak / 1e6:.0f} MB"
        if outcome.code and not outcome.refused:
            yield f"{name} exited with {outcome.code}: {outcome.errors[-500:]}"
        elif outcome.code and (model in (LEANEST, "") and not HOLDS_SCORES.search(outcome.errors)):
            yield f"{name} was refused"
        for other in outcome.suggested:
            if (other, "fit") in found and found[other, "fit"].code:
                yield f"{name} said that {other} would fit, and it does not"


def table(results: dict[str, Outcomes], commands: list[str]) -> str:
    lines = [["shape", "model", *commands], ["---"] * (2 + len(commands))]
    for shape, found in results.items():
        for model in dict.fromkeys(model for model, _ in found):
            lines.append([shape, model, *(str(found.get((model, c), "")) for c in commands)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder for the data")
    for name, known in (("shapes", shapes.SHAPES), ("models", MODELS), ("commands", COMMANDS)):
        parser.add_argument(f"--{name}", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--limit", default="400MB")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args(arguments)
    limit, results = parse_limit(options.limit) or 0, {}
    for shape in options.shapes:
        shapes.write(shape, folder := options.data.resolve() / "memory" / shape)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            results[shape] = Trial(folder, Path(scratch), options).outcomes()
    print(f"Peak MB under {options.limit}, with {options.workers} workers:\n")
    print(table(results, options.commands))
    failed = [
        f"FAILED {s}: {fault}" for s, found in results.items() for fault in faults(found, limit)
    ]
    print("", *failed or ["Every peak is within the limit."], sep="\n")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
