"""The daily job's settings, from the TOML file that STREAMCLF_DAILY_CONFIG names."""

import difflib
import os
import tomllib
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Self

VARIABLE = "STREAMCLF_DAILY_CONFIG"
EXAMPLE = Path(__file__).with_name("daily.toml")
_COMMANDS = ("fit", "decide", "predict", "options")
# The options that the job gives itself, and the setting that each comes from.
_RESERVED = {
    "-o": "models or scores",
    "--output": "models or scores",
    "--append": "scores",
    "--labels": "labels",
    "--on": "on",
}
_RULES = ("--max-false-alarm", "--min-precision", "--min-recall", "--max-alerts", "--threshold")
_RULES_OF_ANY_CLASSES = ("--costs", "--priors", "--error-weights", "--minimax")


class SettingsError(ValueError):
    """The settings cannot be used."""


@dataclass(frozen=True)
class Settings:
    """daily.toml explains each one."""

    data: str
    models: str
    scores: str
    fit: Sequence[str]
    max_false_alarm: float | None = None
    predict: Sequence[str] = ()
    options: Sequence[str] = ()
    command: Sequence[str] = ("streamclf",)
    partition_key: str = "day"
    retries: int = 3
    retry_seconds: float = 300
    window_days: int | None = None
    decide: Sequence[str] = ()
    require: Sequence[str] = ()
    label_delay_days: int = 0
    labels: str | None = None
    on: str | Sequence[str] = ()
    tolerance: float = 0.01
    check_labels: bool = True
    keep_days: int | None = None

    def __post_init__(self) -> None:
        self._check_types()
        self._check_agreement()

    @property
    def keys(self) -> list[str]:
        """The columns of `on`."""
        names = self.on.split(",") if isinstance(self.on, str) else self.on
        return [name.strip() for name in names if name.strip()]

    @property
    def label_options(self) -> list[str]:
        return ["--labels", self.labels, "--on", ",".join(self.keys)] if self.labels else []

    def _check_types(self) -> None:
        for name in ("data", "models", "scores", "partition_key", "labels"):
            text = getattr(self, name)
            if text is not None and not (isinstance(text, str) and text):
                raise ValueError(f"{name} must be a string that is not empty")
        for name in (*_COMMANDS, "command", "require", *["on"] * (not isinstance(self.on, str))):
            words = getattr(self, name)
            if not isinstance(words, list | tuple) or not all(isinstance(w, str) for w in words):
                raise ValueError(f"{name} must be a list of strings")
        whole = {"window_days": 1, "keep_days": 1, "label_delay_days": 0, "retries": 0}
        for name, least in whole.items():
            value = getattr(self, name)
            if value is not None and (type(value) is not int or not least <= value <= 100_000):
                raise ValueError(f"{name} must be a whole number from {least} to 100,000")
        for name in ("max_false_alarm", "tolerance", "retry_seconds"):
            value = getattr(self, name)
            if value is not None and (type(value) not in (int, float) or not value >= 0):
                raise ValueError(f"{name} must be a number, 0 or more")
        if self.max_false_alarm is not None and not 0 < self.max_false_alarm < 1:
            raise ValueError("max_false_alarm must be between 0 and 1, such as 0.05")
        if not isinstance(self.check_labels, bool):
            raise ValueError("check_labels must be true or false")

    def _check_agreement(self) -> None:
        if not self.command:
            raise ValueError('command must name the program, such as ["streamclf"]')
        if "--label" not in _flags(self.fit):
            raise ValueError('fit must name the label, as in ["--label", "fraud"]')
        if self.labels and not self.keys:
            raise ValueError("labels needs on, the columns that match a row to its label")
        if self.keep_days and self.keep_days <= self.label_delay_days and not self.keys:
            raise ValueError(
                "keep_days would delete a model before its scores can be judged: set on, or raise "
                "keep_days above label_delay_days"
            )
        for name in _COMMANDS:
            for flag in sorted(_flags(getattr(self, name)) & _RESERVED.keys()):
                raise ValueError(f"{name} must not hold {flag}: the setting is {_RESERVED[flag]}")
        rules = _flags(self.decide) & {*_RULES, *_RULES_OF_ANY_CLASSES}
        if rules and self.max_false_alarm is not None:
            raise ValueError(f"max_false_alarm and {min(rules)} in decide are two rules: keep one")
        places = [self.data, self.models, self.scores]
        if len({p.rstrip("/") if "://" in p else os.path.abspath(p) for p in places}) < 3:
            raise ValueError("data, models and scores must be three different places")

    @classmethod
    def load(cls) -> Self:
        path = os.environ.get(VARIABLE)
        if not path:
            raise SettingsError(f"Set {VARIABLE} to the path of your copy of {EXAMPLE}.")
        try:
            given = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            known = {field.name: field.default for field in fields(cls)}
            for name in sorted(given.keys() - known.keys()):
                near = "".join(f" (is it {n}?)" for n in difflib.get_close_matches(name, known, 1))
                raise ValueError(f"there is no setting {name}{near}")
            if lacking := [n for n in known if known[n] is MISSING and n not in given]:
                raise ValueError(f"{' and '.join(lacking)} must be set")
            return cls(**given)
        except (OSError, ValueError) as error:
            raise SettingsError(f"{path}: {error}. See {EXAMPLE}.") from error


def without(words: Sequence[str], flag: str) -> tuple[str | None, list[str]]:
    """A flag's value among a command's words, and the other words."""
    value, others, rest = None, [], iter(words)
    for word in rest:
        if word == flag:
            value = next(rest, None)
        elif word.startswith(f"{flag}="):
            value = word.partition("=")[2]
        else:
            others.append(word)
    return value, others


def _flags(words: Sequence[str]) -> set[str]:
    return {word.partition("=")[0] for word in words}
