"""Puts a fitted predictor together with its φ, its provenance and its baselines for drift."""

from functools import partial

import numpy as np

from streamclf.arrays import Floats
from streamclf.decisions.policy import Policy
from streamclf.features.values import is_string
from streamclf.fitted import provenance
from streamclf.fitted.formats.v3 import write_summary
from streamclf.fitted.model import FittedModel
from streamclf.fitted.settings import FitSettings
from streamclf.learning.scored_sample import ScoredSample
from streamclf.learning.training import TrainingPasses
from streamclf.models.contract import Predictor


def assemble(passes: TrainingPasses, predictor: Predictor, settings: FitSettings) -> FittedModel:
    """Build the `FittedModel` around a predictor. It has no decision rule yet."""
    rows, facts, encoder = passes.surveyed, passes.facts, passes.encoder()
    scan, profile = rows.scan, passes.profile()
    sparse_means = _sparse_means(predictor, passes, profile.total)
    summaries = passes.summaries if predictor.update_method in ("summary", "append") else {}
    columns = list(dict.fromkeys([*encoder.layout.columns, *rows.target.columns]))
    read = dict.fromkeys([*columns, *(scan.where.columns if scan.where else ())])
    numbers = {step.column for step in encoder.layout.numeric}
    texts = [name for name in read if is_string(scan.catalog.columns[name].type)]
    file_rows = rows.survey.file_rows if predictor.updates == "append" else None
    sketches = passes.sketches.by_file
    model = FittedModel(
        settings=settings,
        classes=facts.classes.settled(),
        encoder=encoder,
        predictor=predictor,
        policy=Policy(),
        kappa=facts.kappa,
        class_rows=facts.class_rows,
        profile=profile,
        summaries={name: write_summary(value) for name, value in summaries.items()},
        files=provenance.record(scan, rows.survey.files, columns, file_rows, sketches),
        memory_rows=sketches.get(-1),
        columns=columns,
        text_columns=[name for name in texts if name not in numbers],
        where=scan.where.canonical if scan.where else None,
        closed_levels=[],
        literal_columns=list(scan.fitted.literal),
        sparse_means=sparse_means,
        cube=scan.fitted.cube or (scan.cubes[0].to_json(columns) if scan.cubes else None),
        result={
            "dropped": dict(rows.survey.dropped),
            "left_out": rows.left_out,
            "passes": passes.count,
        },
    )
    extended = passes.earlier.extended
    if extended and extended.deciles is None:  # format 1 has no baseline to add to
        return model
    sample = ScoredSample.of(model, passes.sample, rows.target, rows.counts.rows)
    if not extended:
        for warning in sample.masking_warnings(model):
            passes.job.warn(warning)
    return sample.for_drift(model, extended)


def _sparse_means(predictor: Predictor, passes: TrainingPasses, total: float) -> Floats:
    """What each hashed or sparse column adds to each class's score, on average.

    Hashed columns share their slots, so this cannot be computed from the means of x.
    """
    layout = passes.encoder().layout
    if not layout.sparse or (form := predictor.additive_part()) is None:
        return np.zeros((0, 0))
    if predictor.sparse_use == "counts":
        return passes.column_moments().origin_sums().T @ form.theta[-layout.slots :] / total
    work = partial(form.sparse_sums, len(layout.sparse))
    return passes.reduce(work, "Averaging").arrays[0] / total
