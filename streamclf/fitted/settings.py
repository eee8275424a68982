"""The options of a fit, as the command line and the estimators both give them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from streamclf.arrays import Json
from streamclf.errors import UsageError, listing
from streamclf.expressions.expression import parse
from streamclf.features.labels.constellations import vectors_of
from streamclf.features.options import SparseUse, is_table
from streamclf.features.values import text_of
from streamclf.models.table import AUTO, MODELS, model_options, options_class, predictor_class
from streamclf.options import flag
from streamclf.results import plain
from streamclf.rows.options import RowOptions

_USUAL_CANDIDATES = ("least-squares", "lda", "logistic", "boosting", "blend")


@dataclass(frozen=True)
class FitSettings(RowOptions):
    model: str = AUTO
    options: Mapping[str, Any] = field(default_factory=dict)  # the model options that were given

    @staticmethod
    def of(model: str, given: Mapping[str, Any]) -> FitSettings:
        """Settings from one mapping that holds both the shared options and the model's own."""
        shared = {name: given[name] for name in ("label", *RowOptions.flags()) if name in given}
        return FitSettings(model, {n: v for n, v in given.items() if n not in shared}, **shared)

    @property
    def model_options(self) -> Any:
        return model_options(self.model, self.options)

    @property
    def needs_contest(self) -> bool:
        """Whether the model, or its tuning, is still to be chosen on a sample."""
        return self.model in (AUTO, "blend") and not self.choices

    @property
    def id_column(self) -> str | None:
        return self.options.get("id")

    @property
    def row_options(self) -> RowOptions:
        """The options for φ. A model that uses only the order of values skips standardizing."""
        return replace(self, standardize=False) if self.scale_free else self

    @property
    def scale_free(self) -> bool:
        return self.model != AUTO and predictor_class(self.model).scale_free

    @property
    def sparse_use(self) -> SparseUse:
        if self.random_features:
            return None
        return "weights" if self.model == AUTO else predictor_class(self.model).sparse_use

    def without_unused_folds(self) -> FitSettings:
        own = self.model_options
        folds = self.folds if own.uses_folds else None
        return replace(self, folds=folds, group=self.group if own.uses_groups else None)

    def checked(self) -> FitSettings:
        """Raise if options conflict. Return a copy of JSON values, with any embedding file read."""
        if self.holdout is not None:
            parse(self.holdout)
            if self.folds:
                raise UsageError("--holdout and --folds both choose the held-out rows. Give one.")
        if self.model == AUTO:
            self.candidates()
        else:
            self._check_for_model()
        options, by_class = dict(self.options), self.class_weight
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

    def candidates(self) -> list[str]:
        """The models that `--model auto` tries, cheapest first. Each accepts all the options."""
        if self.model != AUTO:
            return [self.model]
        refusals = {}
        for names in (_USUAL_CANDIDATES, MODELS):
            for name in names:
                try:
                    own = replace(self, model=name, holdout=None)
                    own.without_unused_folds()._check_for_model()
                except UsageError as refusal:
                    refusals[name] = refusal
            if takers := [name for name in names if name not in refusals]:
                return takers
        for name in MODELS:  # prefer the error of a model that knows all the given options
            if self.options.keys() <= options_class(name).flags().keys():
                raise refusals[name]
        raise UsageError(
            f"No one model takes all of {', '.join(map(flag, self.options))}. Leave some out."
        )

    def _check_for_model(self) -> None:
        if self.holdout is not None and self.model != "blend":
            raise UsageError(
                f"--holdout applies only to --model auto or blend, not to {self.model}. Leave it "
                "out, or use --where and `streamclf evaluate`."
            )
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

    def warnings(self) -> Iterator[str]:
        if self.model != AUTO:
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
