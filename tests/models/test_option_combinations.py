"""Any mix of a model's options gives a sound model or one of our errors, and nothing else."""

import random
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamclf import StreamclfError, load
from streamclf.api.estimators import estimator_class
from streamclf.models.table import MODELS
from streamclf.options import check_choice, check_count, check_number, check_switch, flag
from tests.tables import mixed_frame

DRAWS = 5
MORE = {"code": np.arange(150) % 4, "at": pd.date_range("2024-01-01", periods=150, freq="31h")}
FRAMES = [mixed_frame(150, classes).assign(**MORE) for classes in (2, 3)]
# For the options whose declarations do not tell what they may be, or allow what takes long.
VALUES = {
    "features": ["a", "a,gappy,colour", "town,at", "g*,code"],
    "exclude": ["b", "town,at"],
    "categorical": ["code"],
    "derive": ["r = sqrt(a) / code", ["t = lower(town)", "n = length(t) + gappy"]],
    "cross": ["colour:town", "gappy:code:at.hour"],
    "hash": ["town", "code,colour"],
    "text": ["town"],
    "hash_bits": [1, 8],
    "time_parts": ["month", "hour,weekday"],
    "class_weight": ["balanced", {"c00": 5}, {"c01": 0}, {"c00": 1e300}],
    "positive": ["c00"],
    "holdout": ["code == 1"],
    "id": ["town", "code", "at"],
    "group": ["town", "code"],
    "embedding": [
        *("one-hot", "reduced-one-hot:c01", "boolean", "ordinal"),
        {"c00": [0, 1e6], "c01": [1, 0], "c02": [2, 2]},
    ],
    "hidden": [1, (4, 3)],
    "index": ["auto", "exact", "cells"],  # nndescent compiles for minutes
}
QUICK = {"epochs": 2}


def values_of(name, declared):
    """Values at and between the bounds in an option's declaration. Empty if it tells of none."""
    if name in VALUES:
        return VALUES[name]
    check = getattr(declared.check, "func", declared.check)
    bounds = getattr(declared.check, "keywords", {})
    if check is check_switch:
        return [True, False]
    if check is check_choice:
        return list(bounds["choices"])
    if check not in (check_count, check_number):
        return []
    usual = [1, 2, 7, 40] if check is check_count else [0, 1e-9, 0.3, 1, 1e12, 1e300]
    low, high = bounds.get("low", usual[0]), bounds.get("high", usual[-1])
    return [min(max(value, low), high) for value in usual] + ["auto"] * 3 * bounds.get("auto", 0)


def choices_of(model):
    flags = estimator_class(model)()._flags()
    return {name: values_of(name, declared) for name, declared in flags.items()}


def draw(model, seed):
    dice, choices = random.Random(f"{model} {seed}"), choices_of(model)
    names = dice.sample(sorted(choices), dice.randint(3, 7))
    options = {name: value for name, value in QUICK.items() if name in choices}
    options |= {name: dice.choice(choices[name]) for name in names}
    return options, dice.choice(FRAMES), dice.choice([None, "w"])


def fit_of(model, seed):
    """Options are left out, one after each refusal, until the fit is made."""
    options, frame, weight = draw(model, seed)
    while True:
        print(model, seed, options, weight)
        try:
            fitted = estimator_class(model)(**options).fit(frame, "y", weight)
            return fitted, frame, fitted.decision_function(frame)
        except StreamclfError as error:
            refusal = str(error)
        assert re.fullmatch(r"(?s).{20,}[.?]", refusal)
        assert options, refusal
        del options[next((name for name in options if flag(name) in refusal), [*options][-1])]


def assert_sound(fitted, frame, scores, folder):
    fitted.save(folder)
    loaded, predicted = load(folder), fitted.predict(frame)
    assert not np.isnan(scores).any()
    assert_array_equal(loaded.decision_function(frame), scores)
    winners = scores.argmax(axis=1) if scores.ndim > 1 else (scores > 0) * 1
    assert_array_equal(predicted, fitted.classes_[winners])
    if hasattr(loaded, "predict_proba"):
        assert_allclose(loaded.predict_proba(frame).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_every_option_has_values_to_draw(model):
    assert [name for name, values in choices_of(model).items() if not values] == []


@pytest.mark.filterwarnings("ignore::streamclf.StreamclfWarning")
@pytest.mark.parametrize("model", MODELS)
def test_any_combination_gives_a_sound_model_or_a_message(model, tmp_path):
    for seed in range(6 if model == "blend" else DRAWS):  # each blend holds a contest
        assert_sound(*fit_of(model, seed), tmp_path / str(seed))
