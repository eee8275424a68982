"""The options of the neural network."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from streamclf.errors import UsageError
from streamclf.models.shared_options import LossOptions
from streamclf.options import check_count, count, number, number_or_word, option


def _check_layers(flag: str, hidden: Any) -> None:
    if not isinstance(hidden, Integral | list | tuple) or (
        isinstance(hidden, Sequence) and not hidden
    ):
        raise UsageError(
            f"{flag} gives the units of one or more layers, such as 100 or (100, 50), not "
            f"{hidden!r}."
        )
    for units in hidden if isinstance(hidden, Sequence) else [hidden]:
        check_count(f"Each layer of {flag}", units, 1, 10**9)


def _parse_layers(text: str) -> list[Any]:
    return [number_or_word(units) for units in text.split(",")]


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(LossOptions):
    hidden: Sequence[int] | int = option(
        (100,), "N,M", "Units by layer [100].", _check_layers, _parse_layers
    )
    l2: float | None = number(None, "X", "The penalty on the weights.")
    epochs: int | None = count(None, "The most passes [until the loss levels off].")
    learning_rate: float = number(0.001, "RATE", "Adam's step size [0.001].", low=1e-12)

    @property
    def units(self) -> tuple[int, ...]:
        return tuple(self.hidden) if isinstance(self.hidden, Sequence) else (self.hidden,)
