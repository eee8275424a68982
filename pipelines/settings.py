"""The daily job's settings, from the TOML file that STREAMCLF_DAILY_CONFIG names."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

VARIABLE = "STREAMCLF_DAILY_CONFIG"
EXAMPLE = Path(__file__).with_name("daily.toml")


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

    def __post_init__(self) -> None:
        for name in ("data", "models", "scores", "partition_key"):
            if not isinstance(getattr(self, name), str):
                raise ValueError(f"{name} must be a string")
        if "://" in self.models:
            raise ValueError("models must be a folder, not a URL")
        for name in ("fit", "predict", "options", "command", "decide", "require"):
            words = getattr(self, name)
            if not isinstance(words, list | tuple) or not all(isinstance(w, str) for w in words):
                raise ValueError(f"{name} must be a list of strings")
        if self.max_false_alarm is None and not self.require:
            raise ValueError("the gate needs max_false_alarm (for two classes) or require")
        if self.window_days is not None and (
            type(self.window_days) is not int or self.window_days < 1
        ):
            raise ValueError("window_days must be a whole number, 1 or more")
        limits = ["max_false_alarm"] * (self.max_false_alarm is not None)
        for name in (*limits, "retries", "retry_seconds"):
            kind = int if name == "retries" else int | float
            if not isinstance(getattr(self, name), kind) or getattr(self, name) < 0:
                raise ValueError(f"{name} must be a number, 0 or more, and retries a whole one")

    @classmethod
    def load(cls) -> Self:
        path = os.environ.get(VARIABLE)
        if not path:
            raise SettingsError(f"Set {VARIABLE} to the path of your copy of {EXAMPLE}.")
        try:
            with open(path, "rb") as file:
                return cls(**tomllib.load(file))
        except (OSError, TypeError, ValueError) as error:
            raise SettingsError(f"{path}: {error}. See {EXAMPLE}.") from error
