"""The public surface as JSON. At a release, record it: python -m tests.surface.surface"""

import inspect
import json
import tempfile
from contextlib import chdir
from dataclasses import fields
from importlib import import_module
from pathlib import Path

from typer.main import get_command
from typer.testing import CliRunner

import streamclf
from streamclf.cli.app import app
from tests.tables import mixed_frame, write

RELEASED = Path(__file__).with_name("released.json")
PIPELINE = {"cron": ["main"], "flights": ["write_flights"], "settings": ["Settings"]}
MODELS = ["least-squares", "logistic", "lda", "qda", "naive-bayes", "knn", "tree", "network"]
MODELS += ["boosting"]
UNSTABLE = ("settings", "files", "tables")  # of `show`: the docs let their contents change
JOBS = [
    "inspect a.parquet --label y",
    *(f"fit a.parquet --label y --model {model} -o {model}" for model in MODELS),
    *(f"show {model}" for model in MODELS),
    "fit a.parquet --label y --l2 auto --random-features 5 -o tuned",
    "update lda b.parquet -o updated",
    "decide lda --priors uniform --abstain-below 0.6 -o priors",
    "decide lda b.parquet --minimax --calibrate -o minimax",
    "decide lda b.parquet --max-false-alarm 0.2 -o limited",
    "evaluate lda b.parquet --by flag --weight w --costs costs.csv --require accuracy>0",
    "compare a.parquet --label y --models lda,knn",
    "predict lda b.parquet --require rows>0 -o out",
]


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return {
        p.name: {"required": p.default is p.empty and "VAR" not in p.kind.name}
        | ({} if p.default is p.empty else {"default": repr(p.default)})
        | ({} if p.kind is p.KEYWORD_ONLY else {"position": position})
        for position, p in enumerate(found)
    }


def described(value):
    if not inspect.isclass(value):
        return parameters(value) if callable(value) else {}
    ours = [vars(base) for base in value.__mro__ if base.__module__.startswith("streamclf")]
    names = {name for own in ours for name in own if not name.startswith("_")}
    found = {name: described(getattr(value, name)) for name in sorted(names)}
    if issubclass(value, BaseException):
        bases = {base.__name__: {} for base in value.__mro__}
        return bases | {"exit_code": getattr(value, "exit_code", None)}
    is_estimator = hasattr(value, "get_params")
    return found | ({"__init__": parameters(value)} if is_estimator else {})


def flags(command):
    found = {}
    for position, option in enumerate(command.params):
        is_argument = option.param_type_name == "argument"
        for name in [f"argument {position}"] if is_argument else option.opts:
            found[name] = {
                "required": option.required,
                "takes_a_value": not getattr(option, "is_flag", False),
            } | ({"repeats": True} if option.multiple else {})
    return found


def keys(value):
    if isinstance(value, list):
        return {"[]": keys(value[0])} if value else {}
    if isinstance(value, dict):
        return {key: {} if key in UNSTABLE else keys(item) for key, item in value.items()}
    return {}


def json_keys():
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for seed, name in enumerate("ab"):
            frame = mixed_frame(300, classes=2, seed=seed).drop(columns=["b", "town"])
            write(frame.assign(flag=True), Path(f"{name}.parquet"))
        Path("costs.csv").write_text(",c00,c01\nc00,0,1\nc01,2,0\n")
        printed = {job: CliRunner().invoke(app, [*job.split(), "--json"]).stdout for job in JOBS}
    return {job: keys(json.loads(text)) for job, text in printed.items()}


def pipelines():
    settings = import_module("pipelines.settings").Settings
    modules = PIPELINE | {"steps": ["StepError", *import_module("pipelines.steps").STEPS]}
    return {"keys": {item.name: {} for item in fields(settings)}} | {
        f"{module}.{name}": described(getattr(import_module(f"pipelines.{module}"), name))
        for module, names in modules.items()
        for name in names
    }


def surface():
    return {
        "exports": {name: described(getattr(streamclf, name)) for name in streamclf.__all__},
        "flags": {name: flags(command) for name, command in get_command(app).commands.items()},
        "json": json_keys(),
        "pipelines": pipelines(),
    }


if __name__ == "__main__":
    RELEASED.write_text(json.dumps(surface(), separators=(",", ":")) + "\n")
