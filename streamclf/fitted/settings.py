"""The options of a fit, as the command line and the estimators both give them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from streamclf.arrays import Json
from streamclf.errors import UsageError, listing
from streamclf.features.labels.constellations import vectors_of
from streamclf.features.options import SparseUse, is_table
from streamclf.features.values import text_of
from streamclf.models.table import DEFAULT_MODEL, MODELS, model_options, predictor_class
from streamclf.results import plain
from streamclf.rows.options import RowOptions


@dataclass(frozen=True)
class FitSettings(RowOptions):
    model: str = DEFAULT_MODEL
    options: Mapping[str, Any] = field(default_factory=dict)  # the model's own, as far as given

    @staticmethod
    def of(model: str, given: Mapping[str, Any]) -> FitSettings:
        """From options by name, the model's own among them."""
        shared = {name: given[name] for name in ("label", *RowOptions.flags()) if name in given}
        return FitSettings(model, {n: v for n, v in given.items() if n not in shared}, **shared)

    @property
    def model_options(self) -> Any:
        return model_options(self.model, self.options)

    @property
    def id_column(self) -> str | None:
        return self.options.get("id")

    @property
    def row_options(self) -> RowOptions:
        """With no scaling for a model that only orders values, since scaling rounds them."""
        return replace(self, standardize=False) if self.scale_free else self

    @property
    def scale_free(self) -> bool:
        return predictor_class(self.model).scale_free

    @property
    def sparse_use(self) -> SparseUse:
        return None if self.random_features else predictor_class(self.model).sparse_use

    def without_unused_folds(self) -> FitSettings:
        own = self.model_options
        folds = self.folds if own.uses_folds else None
        return replace(self, folds=folds, group=self.group if own.uses_groups else None)

    def checked(self) -> FitSettings:
        """The same settings as plain JSON values, with any table file read; else a usage error."""
        options, by_class = dict(self.options), self.class_weight
        used = self.without_unused_folds()
        if (used.folds, used.group) != (self.folds, self.group):
            raise UsageError(
                "--folds and --group apply only where a value is chosen by holding rows out, as "
                "with --l2 auto; boosting takes --group alone. Leave them out."
            )
        if self.random_features and not predictor_class(self.model).takes_random_features:
            raise UsageError(
                f"--random-features does not apply to --model {self.model}. Use least-squares or "
                "logistic."
            )
        if (self.hash or self.text) and not self.sparse_use:
            takers = [name for name in MODELS if predictor_class(name).sparse_use]
            raise UsageError(
                f"--model {self.model} takes no hashed columns (--hash, --text). Leave them out, "
                f"or choose from {listing(takers)}."
            )
        if self.keep_summaries and predictor_class(self.model).updates != "summary":
            takers = [name for name in MODELS if predictor_class(name).updates == "summary"]
            raise UsageError(
                f"--keep-summaries does not apply to --model {self.model}, only to "
                f"{listing(takers)}. Leave it out: update --sync works without it."
            )
        if options.get("embedding") is not None:
            options["embedding"] = _embedding(options["embedding"])
        tidied = replace(
            self,
            options=options,
            time_parts=tuple(dict.fromkeys(self.time_parts)),
            class_weight=_by_text(by_class) if isinstance(by_class, Mapping) else by_class,
            positive=text_of(self.positive),
        )
        return FitSettings.from_json(tidied.to_json())

    def warnings(self) -> Iterator[str]:
        yield from self.model_options.warnings(self.options)

    def to_json(self) -> Json:
        return dict(plain(asdict(self)))

    @staticmethod
    def from_json(stored: Json) -> FitSettings:
        frozen: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return FitSettings(**frozen)


def _embedding(embedding: Any) -> Any:
    if isinstance(embedding, Mapping):
        return _by_text(vectors_of(embedding))
    if not is_table(embedding):
        return embedding
    from streamclf.sources.class_tables import read_embedding

    return vectors_of(read_embedding(embedding))


def _by_text(by_class: Mapping[Any, Any]) -> dict[str | None, Any]:
    by_text = {text_of(name): value for name, value in by_class.items()}
    if len(by_text) < len(by_class):
        raise UsageError(f"A class is named twice among {list(by_class)}. Keep one.")
    return by_text
