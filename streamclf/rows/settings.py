"""The options of a fit, as the command line and the estimators both give them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from streamclf.arrays import Json
from streamclf.errors import UsageError
from streamclf.features.classes import ClassWeight, check_class_weight
from streamclf.features.constellations import is_named, vectors_of
from streamclf.features.layout import TIME_PARTS
from streamclf.features.values import text_of
from streamclf.models.table import model_options, predictor_class
from streamclf.options import check_choice, check_count, check_number
from streamclf.results import plain

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class FitSettings:
    label: str
    model: str = "least-squares"
    options: Mapping[str, Any] = field(default_factory=dict)  # the model's own
    features: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    max_levels: int = 1000
    time_parts: tuple[str, ...] = ("weekday", "hour")
    standardize: bool = True
    weight: str | None = None
    class_weight: ClassWeight = None
    positive: Any = None
    folds: int | None = None
    group: str | None = None
    seed: int = 0
    random_features: int | None = None
    bandwidth: float | None = None

    def checked(self) -> FitSettings:
        """The same settings as plain JSON values, with any table file read; else a usage error."""
        options = dict(self.options)
        if options.get("embedding") is not None:
            options["embedding"] = _embedding(options["embedding"])
        model = predictor_class(self.model)
        uses_folds = model.uses_folds(model_options(self.model, options))
        if not uses_folds and (self.folds is not None or self.group is not None):
            raise UsageError(
                "--folds and --group apply only where a value is chosen by holding rows out, as "
                "with --l2 auto. Leave them out."
            )
        self._check_numbers()
        self._check_random_features(model.takes_random_features)
        for part in self.time_parts:
            check_choice("--time-parts", part, TIME_PARTS)
        check_class_weight(self.class_weight)
        by_class = self.class_weight
        return FitSettings.from_json(
            replace(
                self,
                options=options,
                time_parts=tuple(dict.fromkeys(self.time_parts)),
                class_weight=_by_text(by_class) if isinstance(by_class, Mapping) else by_class,
                positive=text_of(self.positive),
            ).to_json()
        )

    def _check_numbers(self) -> None:
        check_count("--max-levels", self.max_levels)
        check_count("--seed", self.seed, 0, 2**32 - 1)
        check_choice("standardize", self.standardize, (True, False))
        if self.folds is not None:
            check_count("--folds", self.folds, 2, 100)

    def _check_random_features(self, allowed: bool) -> None:
        if self.random_features is None:
            if self.bandwidth is not None:
                raise UsageError("--bandwidth applies only with --random-features N.")
            return
        if not allowed:
            raise UsageError(
                f"--random-features does not apply to --model {self.model}. Use least-squares or "
                "logistic."
            )
        check_count("--random-features", self.random_features)
        if self.bandwidth is not None:
            check_number("--bandwidth", self.bandwidth, 1e-100)

    def to_json(self) -> Json:
        return dict(plain(asdict(self)))

    @staticmethod
    def from_json(stored: Json) -> FitSettings:
        frozen: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return FitSettings(**frozen)


def _embedding(embedding: Any) -> Any:
    if isinstance(embedding, Mapping):
        return _by_text(vectors_of(embedding))
    if isinstance(embedding, str) and is_named(embedding):
        return embedding
    from streamclf.sources.sheets.class_tables import read_embedding

    return vectors_of(read_embedding(embedding))


def _by_text(by_class: Mapping[Any, Any]) -> dict[str | None, Any]:
    by_text = {text_of(name): value for name, value in by_class.items()}
    if len(by_text) < len(by_class):
        raise UsageError(f"A class is named twice among {list(by_class)}. Keep one.")
    return by_text
