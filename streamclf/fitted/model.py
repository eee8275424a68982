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
    policy: Policy
    kappa: Floats  # the weight κ of each class
    class_rows: Array
    profile: ColumnProfile  # of the training rows; it holds each class's total weight too
    summaries: Mapping[str, Part]  # by kind, for updates
    files: Sequence[FittedFile]
    columns: Sequence[str]  # all that the fit read, label included
    text_columns: Sequence[str]  # columns that held text, so a hive key of that name is text too
    where: str | None  # the last filter, which an update takes by default
    closed_levels: Sequence[str]  # categories that an update found past --max-levels
    result: Json  # of the job that made it
    checksum: str | None = None  # once stored
    folder: str | None = None
    memory_rows: RowSketch | None = None  # of the training rows that were in no file
    partitions: Mapping[str, Part] = field(default_factory=dict)  # of --keep-summaries
    literal_columns: Sequence[str] = ()  # see `AsFitted`
    deciles: Deciles | None = None  # of the numbers and then the scores; format 1 has none
    slot_usage: SlotUsage | None = None  # of hashed and sparse columns, for drift
    unweighted: UnweightedProfile | None = None  # for drift, where the rows had weights
    sparse_means: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # see `FeatureColumns`
    cube: Json | None = None  # from `Cube.to_json`, if its rows were cells

    @property
    def as_fitted(self) -> AsFitted:
        texts, literal = tuple(self.text_columns), tuple(self.literal_columns)
        return AsFitted(texts, literal, tuple(self.columns), self.classes.values, cube=self.cube)

    def label(self, given: str | None, remedy: str = "Name the column with --label.") -> str:
        """The label that was given, else the fit's own."""
        if given is None and self.settings.label == LABEL_COLUMN:
            raise UsageError(f"The model was fitted on an array of labels. {remedy}")
        return self.settings.label if given is None else given

    def facts(self) -> Json:
        """The keys that `fit`, `update` and `show` share."""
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
        """What `--model auto` found. An update holds no new contest, and its figures say so."""
        report = self.settings.choices.get("report", {})
        if report and "new_rows" in self.result:
            how = f"{report['held_out']['how']}, before the model was updated"
            return report | {"held_out": report["held_out"] | {"how": how}}
        return dict(report)

    def with_result(self, result: Mapping[str, Any]) -> FittedModel:
        return replace(self, result=dict(result), checksum=None, folder=None)
