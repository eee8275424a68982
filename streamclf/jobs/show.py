"""Runs `show`: describes a stored model."""

from dataclasses import asdict

import numpy as np

from streamclf.arrays import Json
from streamclf.features.encoder import Encoder
from streamclf.fitted.model import FittedModel
from streamclf.results import JobLog, Result
from streamclf.rows.target import LABEL_COLUMN


def show(model: FittedModel) -> Result:
    """Describe the model. Every part is read too, so that damage is found now."""
    log = JobLog("show")
    for part in [*model.summaries.values(), *model.predictor.state()[1].values()]:
        part.load()
    return log.result(describe(model))


def describe(model: FittedModel) -> Json:
    settings, classes, psi = model.settings, model.classes, model.predictor.constellation
    return model.facts() | {
        "label": None if settings.label == LABEL_COLUMN else settings.label,
        "where": model.where,
        "columns": model.encoder.layout.columns,
        "dropped": model.result.get("dropped", {}),
        "class_weight": dict(zip(classes.texts, model.kappa, strict=True)),
        "embedding": None if psi is None else dict(zip(classes.texts, psi, strict=True)),
        "decision": model.policy.facts(model.predictor.link),
        **_linear_form(model),
        "tables": [asdict(table) for table in model.predictor.tables(model.encoder, classes)],
        "settings": settings.to_json(),
        "files": [asdict(file) for file in model.files],
        "checksum": model.checksum,
    }


def _linear_form(model: FittedModel) -> Json:
    form = model.predictor.linear_form()
    if form is None:
        return {}
    (theta, intercept), psi, texts = form, model.predictor.constellation, model.classes.texts
    if len(intercept) == len(texts) and (psi is None or np.array_equal(psi, np.eye(len(psi)))):
        outputs = texts
    else:
        outputs = [texts[-1]] if psi is None else [f"y{j}" for j in range(len(intercept))]
    return {
        "outputs": outputs,
        "intercept": intercept,
        "coefficients": dict(zip(model.encoder.names, theta, strict=False)),  # up to the slots
        **_scaling(model.encoder),
    }


def _scaling(encoder: Encoder) -> Json:
    """A number enters x as (value - mean) / scale, and a null as if it were its `null_values`."""
    scaling = encoder.scaling
    names = [] if encoder.random_features else encoder.names[: len(scaling.fill)]
    steps = [step for step in encoder.layout.numeric for _ in range(step.length or 1)]
    scales = 1 / np.where(scaling.gain == 0, 1, scaling.gain)
    return {
        "means": dict(zip(names, scaling.fill - scaling.rest, strict=False)),
        "scales": dict(zip(names, scales, strict=False)),
        "null_values": dict(zip(names, scaling.fill, strict=False)),
        "compression": {
            name: step.compression
            for name, step in zip(names, steps, strict=False)
            if step.compression
        },
    }
