"""A program written against a release keeps working: the surface is only ever added to."""

import json

from tests.surface.surface import RELEASED, surface

# Changes that were made on purpose. Each has its upgrade step in CHANGELOG.md.
INTENDED = [
    "/exports/BoostingClassifier/__init__/min_leaf/default: was '20', is 'None'",
    "/exports/NetworkClassifier/__init__/epochs/default: was '200', is 'None'",
    "/flags/evaluate/argument 1/required: was True, is False",
]


def breaks(released, now, path=""):
    """What was taken away or changed, and what is newly required."""
    if not isinstance(released, dict):
        return [] if released == now else [f"{path}: was {released!r}, is {now!r}"]
    found = [f"{path}/{key} is gone" for key in released if key not in now]
    for key, value in now.items():
        if key in released:
            found += breaks(released[key], value, f"{path}/{key}")
        elif isinstance(value, dict) and value.get("required") is True:
            found.append(f"{path}/{key} is new and required")
    return found


def test_nothing_that_was_released_is_taken_away():
    assert breaks(json.loads(RELEASED.read_text()), surface()) == INTENDED


def test_each_kind_of_break_is_found():
    released = {"fit": {"--k": {"required": False}, "--vote": {}}}
    now = {"fit": {"--k": {"required": True}, "--new": {"required": True}, "--fine": {}}}
    assert breaks(released, now) == [
        "/fit/--vote is gone",
        "/fit/--k/required: was False, is True",
        "/fit/--new is new and required",
    ]
