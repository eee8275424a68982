"""Converts a model that was stored in format 1 to format 2, in memory, as it is loaded."""

from collections.abc import Mapping

from streamclf.arrays import Json
from streamclf.features.steps.step import distinct
from streamclf.models.parts import MemoryPart, Part


def migrate(description: Json, parts: Mapping[str, Part]) -> tuple[Json, Mapping[str, Part]]:
    """Convert format 1's lists of numeric and categorical columns to a list of encoder steps."""
    layout, old = description["layout"], parts["encoder"].load()
    steps = [
        {"kind": "numbers", "column": item["column"], "length": item["length"]}
        for item in layout["numeric"]
    ]
    names = [step["column"] for step in steps] + [
        f"{item['column']}.{item['time_part']}" if item["time_part"] else item["column"]
        for item in layout["categorical"]
    ]
    for name, item in zip(distinct(names)[len(steps) :], layout["categorical"], strict=True):
        kept = {key: item[key] for key in ("column", "time_part", "zone", "levels", "pooled")}
        steps.append({"kind": "levels", "name": name, "literal": True, **kept})
    arrays = {f"{len(steps)}.{key}": old[key] for key in ("fill", "gain", "rest", "nullable")}
    steps.append({"kind": "scaling"})
    if "frequencies" in old:
        arrays |= {f"{len(steps)}.{key}": old[key] for key in ("frequencies", "phases")}
        steps.append({"kind": "random-features", "bandwidth": float(old["bandwidth"][0])})
    added = {"steps": steps, "literal_columns": description["columns"]}
    return description | added, {**parts, "encoder": MemoryPart(arrays)}
