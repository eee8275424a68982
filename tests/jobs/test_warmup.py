import json
import subprocess
import sys

from streamclf.models.table import MODELS

# In a process of its own, so that no other test has run the kernels already.
SCRIPT = """
import importlib, json, pkgutil, sys
from numba.core.dispatcher import Dispatcher
import streamclf
from streamclf.cli.app import app
from streamclf.native.function import NativeFunction

app(["warmup", "--json"], standalone_mode=False)
ran = {}
for found in pkgutil.walk_packages(streamclf.__path__, "streamclf."):
    if found.name.split(".")[1] in ("models", "summaries", "features", "blocks"):
        for name, value in vars(importlib.import_module(found.name)).items():
            if isinstance(value, Dispatcher) and not name.startswith("_"):
                ran[f"{found.name}.{name}"] = bool(value.signatures)
            if isinstance(value, NativeFunction):
                ran[f"{found.name}.{name}"] = bool(value._entries)
print(json.dumps({"ran": ran, "graph": "pynndescent" in sys.modules}))
"""


def test_warmup_runs_every_model_and_every_public_kernel():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result, seen = map(json.loads, done.stdout.splitlines())
    assert result["models"] == list(MODELS)
    assert seen["graph"]
    assert "streamclf.blocks.level_kernels.add_pairs" in seen["ran"]
    assert [name for name, ran in seen["ran"].items() if not ran] == []
