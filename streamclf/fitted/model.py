"""A fitted classifier: its features φ, predictor and decision rule, and what it was fitted on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.policy import Policy
from streamclf.errors import UsageError
from streamclf.features.encoder import Encoder
from streamclf.features.labels.classes import Classes
from streamclf.fitted.drift_baseline import SlotUsage, UnweightedProfile
from streamclf.fitted.provenance import FittedFile
from streamclf.fitted.settings import FitSettings
from streamclf.models.contract import Predictor
from streamclf.models.parts import Part
from streamclf.rows.sketches import RowSketch
from streamclf.rows.target import LABEL_COLUMN
from streamclf.sources.contract import AsFitted
from streamclf.summaries.columns import ColumnProfile
from streamclf.summaries.quantiles import Deciles


@dataclass(frozen=True)
class FittedModel:
    settings: FitSettings
    classes: Classes
    encoder: Encoder
    predictor: Predictor
    policy: Policy  # the calibration and the decision rule
    kappa: Floats  # the weight of each class, from `class_weight`
    class_rows: Array  # the count of training rows in each class
    profile: ColumnProfile  # the training rows' column statistics and total weight by class
    summaries: Mapping[str, Part]  # the moments that an update adds to, by kind
    files: Sequence[FittedFile]
    columns: Sequence[str]  # every column that the fit read, including the label
    text_columns: Sequence[str]  # columns that held text, so a hive key of that name is text too
    where: str | None  # the --where of the last fit or update, and the next update's default
    closed_levels: Sequence[str]  # categories that exceeded --max-levels, so updates add no levels
    result: Json  # the result of the job that made the model
    checksum: str | None = None  # set, like `folder`, once the model is stored
    folder: str | None = None
    memory_rows: RowSketch | None = None  # hashes of training rows that were in no file
    partitions: Mapping[str, Part] = field(default_factory=dict)  # what --keep-summaries stored
    literal_columns: Sequence[str] = ()  # columns to read as stored, as release 0.1 did
    deciles: Deciles | None = None  # for drift: the deciles of each number, then of the scores
    slot_usage: SlotUsage | None = None  # for drift: the hashed and sparse features in use
    unweighted: UnweightedProfile | None = None  # for drift: statistics without row weights
    # For --reasons: the mean contribution of each hashed or sparse column to each class's score.
    sparse_means: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    cube: Json | None = None  # from `Cube.to_json`, if the rows were points of a Zarr grid

    @property
    def as_fitted(self) -> AsFitted:
        texts, literal = tuple(self.text_columns), tuple(self.literal_columns)
        return AsFitted(texts, literal, tuple(self.columns), self.classes.values, cube=self.cube)

    def label(self, given: str | None, remedy: str = "Name the column with --label.") -> str:
        """The label column to use: `given`, or else that of the fit."""
        if given is None and self.settings.label == LABEL_COLUMN:
            raise UsageError(f"The model was fitted on an array of labels. {remedy}")
        return self.settings.label if given is None else given

    def facts(self) -> Json:
        """The description of the model that `fit`, `update` and `show` all report."""
        classes, random = self.classes, self.encoder.random_features
        positive = classes.positive
        return {
            "model": self.settings.model,
            "rows": int(self.class_rows.sum()),
            "classes": classes.to_json(),
            "class_counts": dict(zip(classes.texts, self.class_rows.tolist(), strict=True)),
            **({} if positive is None else {"positive": classes.to_json()[positive]}),
            "features": self.encoder.width,
            **({"slots": self.encoder.slots} if self.encoder.slots else {}),
            **({"bandwidth": random.bandwidth} if random else {}),
            **self.predictor.facts(),
            **self._contest_report(),
        }

    def _contest_report(self) -> Json:
        """The report of `--model auto`. If its metrics predate an update, the report says so."""
        report = self.settings.choices.get("report", {})
        if report and "new_rows" in self.result:
            how = f"{report['held_out']['how']}, before the model was updated"
            return report | {"held_out": report["held_out"] | {"how": how}}
        return dict(report)

    def with_result(self, result: Mapping[str, Any]) -> FittedModel:
        return replace(self, result=dict(result), checksum=None, folder=None)
