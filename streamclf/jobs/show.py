"""Runs `show`: describes a stored model."""

from dataclasses import asdict

import numpy as np

from streamclf.arrays import Json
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
    }
