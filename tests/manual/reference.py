"""Makes docs/reference.md from the code: python -m tests.manual.reference

Options come from the commands, Python's names from their signatures and docstrings, and the JSON
keys from real jobs. Only the keys' meanings are written by hand, in keys.toml.
"""

import inspect
import json
import tempfile
import tomllib
from collections import defaultdict
from contextlib import chdir
from pathlib import Path

import numpy as np
import xarray
from typer.main import get_command
from typer.testing import CliRunner

import streamclf
from streamclf.api.classifier import Classifier
from streamclf.cli.app import app
from tests.tables import mixed_frame, write

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
MEANINGS = tomllib.loads(Path(__file__).with_name("keys.toml").read_text())
TEMPLATE = """\
# Reference

<!-- Made by `python -m tests.manual.reference`. Edit the code, not this page. -->

[Commands](#commands) · [Exit codes](#exit-codes) · [JSON](#json) · [Python](#python)

## Commands

Defaults are in brackets. An option that names models is an error with any other model. Lists of
names, `--require`, `--derive` and `--cross` may be repeated.

{commands}

## Exit codes

{exit_codes}

Each exception is a `StreamclfError`, and has its code as `exit_code`.

## JSON

A key appears where it applies, and an undefined number is null. Figures by class are keyed by the
class's text. `KEY±` also has `KEY_low` and `KEY_high`, the ends of a 95% interval.

{json}

## Python

{python}
"""
SHARED = "Any command"
FIT = "fit a.parquet --label y --model"
JOBS = {
    "fit and update": [
        *(f"{FIT} {name} -o {name}" for name in ("logistic", "lda", "naive-bayes", "tree")),
        f"{FIT} least-squares --l2 auto --random-features 5 -o tuned",
        f"{FIT} knn --k auto -o knn",
        f"{FIT} boosting --trees 2 -o boosting",
        f"{FIT} network --epochs 2 -o network",
        f"{FIT} auto --folds 2 -o auto",
        "fit scene.zarr --label y --model lda -o cover",
        "update lda b.parquet -o updated",
        "fit b.parquet --labels keys.csv --on flag --label y==late --model lda -o joined",
    ],
    "decide": [
        "decide lda --priors uniform --costs costs.csv --abstain-below 0.6 -o costs",
        "decide lda --error-weights balanced -o weights",
        "decide lda b.parquet --threshold 0.4 -o threshold",
        "decide lda b.parquet --minimax --calibrate -o minimax",
        "decide lda b.parquet --min-precision 0.3 -o precise",
        "decide lda b.parquet --min-recall 0.6 -o thorough",
        "decide lda gaps.parquet --max-alerts 0.2 -o few",
        "decide lda b.parquet --max-false-alarm 0.2 --coverage 0.8 -o sets",
    ],
    "evaluate": [
        "evaluate sets b.parquet --by flag --weight w --costs costs.csv --top 1 --importance "
        "--against lda --require accuracy>0"
    ],
    "compare": ["compare a.parquet --label y --models lda,knn"],
    "predict": [
        "predict knn b.parquet --require rows>0 -o out",
        "predict cover scene.zarr -o map.zarr",
    ],
    "inspect": ["inspect a.parquet --label y"],
    "export": ["export lda --check b.parquet -o lda.onnx"],
    "show": ["show tuned", "show sets"],
}


def table(header, rows):
    def line(cells):
        return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(header), "|" + "---|" * len(header), *map(line, rows)])


def ticked(names):
    return ", ".join(f"`{name}`" for name in names)


def summary(documented):
    return " ".join((inspect.getdoc(documented) or "").split("\n\n")[0].split())


def spelling(option):
    names = "/".join([*option.opts, *option.secondary_opts])
    return f"{names} {option.metavar}" if option.metavar else names


def option_line(option, *notes):
    if option.default not in (None, False):
        notes = (f"[{option.default}]", *notes)
    return " ".join([f"- `{spelling(option)}`:", option.help, *notes])


def commands():
    found = get_command(app).commands
    found = {name: found[name] for name in ("fit", *found)}  # the others repeat its options
    flags = {name: [option.opts[0] for option in found[name].params] for name in found}
    takers = defaultdict(list)
    for name, command in found.items():
        for option in command.params:
            if option.param_type_name == "option":
                takers[option.opts[0], option.help].append((name, option))
    common = [uses for uses in takers.values() if len(uses) > len(found) / 2]
    lines = []
    for (_, option), *_ in common:
        others = ", ".join(name for name in found if option.opts[0] not in flags[name])
        lines.append(option_line(option, *[f"Not on {others}."] * bool(others)))
    yield from ("### Common options", "\n".join(lines))
    for name, command in found.items():
        usage = [p.metavar for p in command.params if p.param_type_name == "argument"]
        own, repeated = [], []
        for option in (p for p in command.params if p.param_type_name == "option"):
            uses = takers[option.opts[0], option.help]
            if option.required:
                usage.append(f"{option.opts[-1]} {option.metavar}")
            if uses[0][0] == name and uses not in common:
                own.append(option_line(option))
            elif uses not in common and not option.required:
                repeated.append(option.opts[0])
        yield f"### {name}"
        yield f"`streamclf {' '.join([name, *usage])}`: {summary(command.callback)}"
        yield "\n".join(own)
        if len(repeated) > len(flags["fit"]) / 2:
            lacking = [flag for flag in flags["fit"] if flag not in flags[name]]
            yield f"It takes the options of `fit`, except {ticked(lacking)}."
            repeated = [flag for flag in repeated if flag not in flags["fit"]]
        if repeated:
            yield f"As above: {ticked(repeated)}."


def exit_codes():
    exported = [getattr(streamclf, name) for name in streamclf.__all__]
    errors = [
        (error.exit_code, summary(error), f"`{error.__name__}`")
        for error in exported
        if hasattr(error, "exit_code") and error is not streamclf.StreamclfError
    ]
    first = [(0, "Done.", ""), (1, "A bug in streamclf, and the only case with a traceback.", "")]
    stopped = ("130, 143", "Stopped by Ctrl-C or SIGTERM.", "")
    return table(["Code", "Meaning", "In Python"], [*first, *sorted(errors), stopped])


def printed_keys():
    """Section → the keys that its jobs print, with an interval's ends folded into `key±`."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for seed, name in enumerate("ab"):
            frame = mixed_frame(300, classes=2, seed=seed).drop(columns=["b", "town"])
            write(frame := frame.assign(flag=True), Path(f"{name}.parquet"))
        write(frame.assign(y=frame.y.mask(frame.index < 9)), Path("gaps.parquet"))
        cells = np.arange(36.0).reshape(6, 6)
        scene = xarray.Dataset({"x": (("r", "c"), np.sin(cells)), "y": (("r", "c"), cells > 9)})
        scene.to_zarr("scene.zarr", consolidated=False)
        Path("keys.csv").write_text("flag,late\n1,c00\n")
        Path("costs.csv").write_text(",c00,c01\nc00,0,1\nc01,2,0\n")
        for section, jobs in JOBS.items():
            keys = set()
            for job in jobs:
                ran = CliRunner().invoke(app, [*job.split(), "--json"])
                assert ran.exit_code == 0, f"{job}\n{ran.output}"
                keys |= set(json.loads(ran.stdout))
            for key in [key for key in keys if f"{key}_low" in keys]:
                keys = keys - {key, f"{key}_low", f"{key}_high"} | {f"{key}±"}
            yield section, keys


def json_keys():
    def explained(section):
        return {key for keys in MEANINGS[section] for key in keys.split()}

    faults, printed = [], dict(printed_keys())
    for section, keys in [(SHARED, set().union(*printed.values())), *printed.items()]:
        known = explained(SHARED) | explained(section)
        known |= explained("fit and update") if section == "show" else set()
        if section != SHARED:
            faults += [f"{section}: {key} has no meaning" for key in sorted(keys - known)]
        faults += [f"{section}: no job prints {key}" for key in sorted(explained(section) - keys)]
    assert not faults, "Mend keys.toml:\n" + "\n".join(faults)
    for section, meanings in MEANINGS.items():
        yield f"### {section}" if section == SHARED else f"### Keys of {section}"
        yield "\n".join(f"- {ticked(keys.split())}: {text}" for keys, text in meanings.items())


def parameters(function, known=()):
    found = inspect.signature(function).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in found if p.name not in ("self", *known)]
    return str(inspect.Signature(plain))[1:-1].removeprefix("*, ")


def methods(kind, known=()):
    ours = [vars(base) for base in kind.__mro__ if base.__module__.startswith("streamclf")]
    names = dict.fromkeys(name for own in reversed(ours) for name in own)
    for name in names:
        if name[0] != "_" and name not in known and not name.startswith("set_"):
            member = getattr(kind, name)
            if inspect.isfunction(member):
                yield f"- `{name}({parameters(member)})`: {summary(member)}".rstrip(": ")


def python():
    exported = {name: getattr(streamclf, name) for name in streamclf.__all__}
    estimators = {
        name: kind
        for name, kind in exported.items()
        if inspect.isclass(kind) and issubclass(kind, Classifier)
    }
    yield "\n".join(
        f"- `{name}({parameters(value)})`: {summary(value)}"
        for name, value in exported.items()
        if inspect.isfunction(value)
    )
    yield "### Estimators"
    yield f"All take these keywords, which mean what the flags do: `{parameters(Classifier)}`."
    shared = inspect.signature(Classifier).parameters
    rows = [
        (f"`{name}`", kind._name, f"`{parameters(kind, shared)}`")
        for name, kind in estimators.items()
    ]
    yield table(["Estimator", "`--model`", "Also takes"], rows)
    yield "\n".join(methods(Classifier))
    for name, kind in estimators.items():
        if own := "\n".join(methods(kind, dir(Classifier))):
            yield from (f"`{name}` adds:", own)
    for name, kind in exported.items():
        if inspect.isclass(kind) and name not in estimators and not issubclass(kind, Exception):
            yield from (f"### {name}", summary(kind), "\n".join(methods(kind)))


def reference():
    parts = {"commands": commands(), "json": json_keys(), "python": python()}
    texts = {name: "\n\n".join(filter(None, blocks)) for name, blocks in parts.items()}
    return TEMPLATE.format(exit_codes=exit_codes(), **texts)


if __name__ == "__main__":
    PAGE.write_text(reference())
