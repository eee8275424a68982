"""Run `module.function ARGUMENT...` and print what it returns as one line of JSON."""

import importlib
import json
import sys

from benchmarks.programs.clock import CLOCKS

module, function = sys.argv[1].split(".")
program = getattr(importlib.import_module(f"benchmarks.programs.{module}"), function)
result = program(*sys.argv[2:])
print(json.dumps(result | CLOCKS, default=lambda array: array.tolist()))
