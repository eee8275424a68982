"""A fitted classifier, whole, and its stored form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from streamclf.arrays import Array, Floats, Json
from streamclf.decisions.policy import Policy
from streamclf.errors import DataError, StreamclfError, UsageError
from streamclf.features.classes import Classes
from streamclf.features.encoder import Encoder
from streamclf.features.layout import Layout
from streamclf.jobs.result import plain
from streamclf.jobs.seen import Overlap, SeenFile
from streamclf.jobs.settings import FitSettings
from streamclf.jobs.target import LABEL_COLUMN
from streamclf.models.contract import Predictor
from streamclf.models.parts import MemoryPart, Part
from streamclf.models.table import MODELS, predictor_class
from streamclf.storage.model_folder import ModelOutput, StoredModel, open_model
from streamclf.storage.source import Catalog
from streamclf.summaries.columns import ColumnMoments
from streamclf.summaries.groups import GroupedMoments
from streamclf.summaries.profile import Profile

SUMMARY_KINDS: dict[str, Any] = {"scatter": GroupedMoments, "columns": ColumnMoments}
# Only an update needs a summary, so a larger one is left in its folder until then.
_EAGER_SUMMARY_BYTES = 64 << 20


@dataclass(frozen=True)
class Model:
    settings: FitSettings
    classes: Classes
    encoder: Encoder
    predictor: Predictor
    policy: Policy
    kappa: Floats
    class_rows: Array
    profile: Profile  # of the training rows; it holds each class's total weight too
    summaries: Mapping[str, Part]  # by kind, for updates
    files: Sequence[SeenFile]
    columns: Sequence[str]  # all that the fit read, label included
    text_columns: Sequence[str]  # those that held text, as a hive key must then go on doing
    where: str | None  # the last filter, which an update takes by default
    closed_levels: Sequence[str]  # categories that an update found past --max-levels
    result: Json  # of the job that made it
    checksum: str | None = None  # once stored
    folder: str | None = None

    def label(self, given: str | None, remedy: str = "Name the column with --label.") -> str:
        """The label that was given, else the fit's own."""
        if given is None and self.settings.label == LABEL_COLUMN:
            raise UsageError(f"The model was fitted on an array of labels. {remedy}")
        return self.settings.label if given is None else given

    def overlap(self, catalog: Catalog) -> Overlap:
        """What tells this model's training rows among the catalog's."""
        return Overlap.find(self.files, catalog, self.columns)

    def facts(self) -> Json:
        """The keys that `fit`, `update` and `show` share."""
        classes, random = self.classes, self.encoder.random_features
        return {
            "model": self.settings.model,
            "rows": int(self.class_rows.sum()),
            "classes": classes.to_json(),
            "class_counts": dict(zip(classes.texts, self.class_rows.tolist(), strict=True)),
            **(
                {}
                if classes.positive is None
                else {"positive": classes.to_json()[classes.positive]}
            ),
            "features": self.encoder.width,
            **({"bandwidth": random.bandwidth} if random else {}),
            **self.predictor.facts(),
        }

    def commit(self, output: ModelOutput) -> Model:
        """Store the model, and return it as it now stands in its folder."""
        return restore(output.commit(*self._stored_form()))

    def save(self, url: str, overwrite: bool = False) -> Model:
        inputs = [file.path for file in self.files]
        with ModelOutput(url, job=None, inputs=inputs, overwrite=overwrite) as output:
            return self.commit(output)

    def with_result(self, result: Mapping[str, Any]) -> Model:
        return replace(self, result=dict(result), checksum=None, folder=None)

    def _stored_form(self) -> tuple[Json, dict[str, Part]]:
        predictor_state, predictor_parts = self.predictor.state()
        policy_state, policy_arrays = self.policy.state()
        description = {
            "settings": self.settings.to_json(),
            "classes": self.classes.texts,
            "positive": self.classes.positive,
            "layout": self.encoder.layout.to_json(),
            "predictor": predictor_state,
            "policy": policy_state,
            "columns": self.columns,
            "text_columns": self.text_columns,
            "where": self.where,
            "closed_levels": self.closed_levels,
            "result": self.result,
            "files": [asdict(file) for file in self.files],
        }
        by_class = {"values": self.classes.to_array(), "rows": self.class_rows, "kappa": self.kappa}
        parts: dict[str, Part] = {
            "classes": MemoryPart(by_class),
            "encoder": MemoryPart(self.encoder.to_arrays()),
            "profile": MemoryPart(vars(self.profile)),
            **({"policy": MemoryPart(policy_arrays)} if policy_arrays else {}),
            **{f"summary.{kind}": part for kind, part in self.summaries.items()},
            **{f"predictor.{name}": part for name, part in predictor_parts.items()},
        }
        return plain(description), parts


def load_model(url: str) -> Model:
    return restore(open_model(url))


def restore(stored: StoredModel) -> Model:
    try:
        return _restore(stored)
    except StreamclfError:
        raise
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise DataError(
            f"The model at {stored.location} is damaged: its manifest does not describe a model "
            f"({type(error).__name__}: {error}). Restore it from a copy, or fit it again."
        ) from error


def _restore(stored: StoredModel) -> Model:
    description, parts = stored.description, stored.parts
    settings = FitSettings.from_json(description["settings"])
    if settings.model not in MODELS:
        raise DataError(f"{stored.location} holds a {settings.model!r} model. Upgrade streamclf.")
    by_class, layout = parts["classes"].load(), Layout.from_json(description["layout"])
    policy_arrays = parts["policy"].load() if "policy" in parts else {}
    return Model(
        settings=settings,
        classes=Classes.from_array(by_class["values"], description["positive"]),
        encoder=Encoder.from_arrays(layout, parts["encoder"].load()),
        predictor=predictor_class(settings.model).restore(
            description["predictor"], _under("predictor.", parts)
        ),
        policy=Policy.restore(description["policy"], policy_arrays),
        kappa=by_class["kappa"],
        class_rows=by_class["rows"],
        profile=Profile(**parts["profile"].load()),
        summaries={
            kind: MemoryPart(part.load()) if part.nbytes <= _EAGER_SUMMARY_BYTES else part
            for kind, part in _under("summary.", parts).items()
        },
        files=[SeenFile(**file) for file in description["files"]],
        columns=description["columns"],
        text_columns=description["text_columns"],
        where=description["where"],
        closed_levels=description["closed_levels"],
        result=description["result"],
        checksum=stored.checksum,
        folder=str(stored.location),
    )


def _under(prefix: str, parts: Mapping[str, Part]) -> dict[str, Part]:
    return {name.removeprefix(prefix): p for name, p in parts.items() if name.startswith(prefix)}
