"""Options: each is declared once, with its help, how its text is read, and its check.

The command line's flags and the checks of the estimators' parameters are made from these
declarations. `--help` imports every one, so the modules that hold them import nothing heavy.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from numbers import Integral, Real
from typing import Any

from streamclf.errors import UsageError, listing

ByClass = str | Mapping[Any, float] | None


@dataclass(frozen=True)
class Flag:
    metavar: str | None  # None for a switch, which takes no value
    help: str
    check: Callable[[str, Any], None] | None = None  # given the flag's name, for its message
    parse: Callable[[Any], Any] = str
    repeats: bool = False
    none_is_default: bool = True


@dataclass(frozen=True, kw_only=True)
class Options:
    """A set of options, checked when it is made. Declare each with `option` or its like."""

    def __post_init__(self) -> None:
        for name, declared in self.flags().items():
            value = getattr(self, name)
            if declared.check and not (value is None and declared.none_is_default):
                declared.check(flag(name), value)

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        return {item.name: item.metadata["flag"] for item in fields(cls) if item.metadata}


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    @property
    def uses_folds(self) -> bool:
        """Whether `--folds` means anything."""
        return False

    @property
    def uses_groups(self) -> bool:
        """Whether `--group` does."""
        return self.uses_folds

    def warnings(self, given: Collection[str]) -> Iterator[str]:
        """Of the given options that the others leave without effect."""
        yield from ()


def option(default: Any, *declared: Any, **more: Any) -> Any:
    """A field of an `Options`. The arguments after the default are those of `Flag`."""
    return field(default=default, metadata={"flag": Flag(*declared, **more)})


def number(default: Any, metavar: str, help: str, **bounds: Any) -> Any:
    return option(default, metavar, help, partial(check_number, **bounds), number_or_word)


def count(default: Any, help: str, none_is_default: bool = True, **bounds: Any) -> Any:
    metavar, check = "N|auto" if bounds.get("auto") else "N", partial(check_count, **bounds)
    return option(default, metavar, help, check, number_or_word, none_is_default=none_is_default)


def choice(default: Any, help: str, choices: Collection[str]) -> Any:
    return option(default, "|".join(choices), help, partial(check_choice, choices=choices))


def switch(default: bool | None, help: str) -> Any:
    """Its flag turns it from its default, with --no- where that is true. None has both flags."""
    return option(default, None, help, check_switch)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_number(
    flag: str, value: Any, low: float = 0, high: float = math.inf, *, auto: bool = False
) -> None:
    """A finite number from `low` to `high`, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and math.isfinite(value) and low <= value <= high):
        span = f"from {low:g}" + (f" to {high:g}" if high < math.inf else " up")
        raise UsageError(f"{flag} is a number {span}{' or auto' * auto}, not {value!r}.")


def check_count(
    flag: str, value: Any, low: int = 1, high: float = math.inf, *, auto: bool = False
) -> None:
    """A whole number from `low` to `high`, or "auto" where that is allowed."""
    if auto and isinstance(value, str) and value == "auto":
        return
    whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not (whole and low <= int(value) <= high):
        span = f"from {low:,}" + (f" to {high:,}" if high < math.inf else " up")
        raise UsageError(f"{flag} is a whole number {span}{' or auto' * auto}, not {value!r}.")


def check_choice(flag: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise UsageError(f"{flag} is one of {listing(choices)}, not {value!r}.")


def check_switch(flag: str, value: Any) -> None:
    """Any text is true to Python, which is right only where it says so."""
    if value not in (True, False, None) and str(value).lower() not in ("true", "yes"):
        raise UsageError(f"{flag[2:].replace('-', '_')} is True or False, not {value!r}.")


def check_class_weight(flag: str, value: ByClass) -> None:
    if value is None or (isinstance(value, str) and value == "balanced"):
        return
    if not isinstance(value, Mapping):
        raise UsageError(
            f"{flag} is 'balanced' or a dict such as {{'a': 1, 'b': 4}}, not {value!r}."
        )
    for name, weight in value.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise UsageError(f"{flag} gives {name!r} the weight {weight}. Give a number from 0.")


def by_class(text: str | None, flag: str, word: str) -> str | dict[str, float] | None:
    """`a=1,b=4`, or the one word that may stand in its place."""
    if text is None or text == word:
        return text
    numbers: dict[str, float] = {}
    for entry in text.split(","):
        name, sign, number = entry.rpartition("=")
        if not sign or isinstance(value := number_or_word(number), str) or name in numbers:
            raise UsageError(
                f"{flag} is {word!r}, or a number for each class once, as in a=1,b=4. "
                f"{entry!r} is not."
            )
        numbers[name] = float(value)
    return numbers


def number_or_word(text: str) -> int | float | str:
    """A number where the text is one; the option's own check judges the rest."""
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
