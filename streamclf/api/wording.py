"""Turns the jobs' errors and warnings into Python's, with argument names in place of flags."""

import re
import warnings
from collections.abc import Callable, Iterable
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import streamclf
from streamclf.errors import StreamclfError, StreamclfWarning
from streamclf.jobs.compare.options import CompareOptions
from streamclf.jobs.decide.options import DecideOptions
from streamclf.models.table import MODELS, options_class
from streamclf.options import Options
from streamclf.rows.options import RowOptions
from streamclf.stores.redaction import redact

P = ParamSpec("P")
T = TypeVar("T")
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
_MODEL = "|".join(MODELS)
# What is in quotes is the user's own text, and what is in backticks is a whole command.
_TOKEN = re.compile(
    rf"{_QUOTED}|`[^`]*`|--model (?P<models>(?:{_MODEL})(?:(?:,| or) (?:{_MODEL}))*)"
    r"|(?<![^\s(])(?:DATA\b|-o\b|--(?P<flag>[a-z][a-z\d-]*)"
    rf"(?: (?P<value>{_QUOTED}|\d[\d,]*(?<!,)(?:\.\d+)?(?:e-?\d+)?(?!\w)|[a-z][\w-]*))?)"
)
_PHRASES = {
    "DATA": "X",
    "-o": "the path",
    "`streamclf decide MODEL DATA --calibrate -o MODEL`": "`decide(X, y, calibrate=True)`",
}
_RENAMED = {"label": "y", "weight": "sample_weight", "where": "Dataset.where"}
_SWITCHES = {"embedded", "importance", "neighbors", "overwrite", "proba", "scores", "sync"}
_SWITCHES |= {"allow_repeats"}


def python_errors(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function, so that its errors name arguments and hold no secrets."""
    renamed = _RENAMED | ({"label": "label"} if function.__name__ == "compare" else {})

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except StreamclfError as error:
            error.args = (_TOKEN.sub(partial(_reworded, renamed), redact(str(error))),)
            _drop_secret_causes(error)
            raise

    return call


def _drop_secret_causes(error: BaseException) -> None:
    """Unlink causes that hold a secret, since error trackers print even hidden ones."""
    if error.__suppress_context__:
        error.__context__ = None
    for link in ("__cause__", "__context__"):
        if (linked := getattr(error, link)) is not None:
            if redact(text := f"{linked} {linked!r}") == text:
                _drop_secret_causes(linked)
            else:
                setattr(error, link, None)


def _reworded(renamed: dict[str, str], token: re.Match[str]) -> str:
    if token["models"]:
        return re.sub(_MODEL, lambda m: f"`{estimator_class(m[0]).__name__}`", token["models"])
    if not token["flag"]:
        return _PHRASES.get(token[0], token[0])
    name, value = token["flag"].replace("-", "_"), token["value"] or ""
    kinds: list[type[Options]] = [RowOptions, DecideOptions, CompareOptions]
    kinds += map(options_class, MODELS)
    forms = [kind.flags()[name].metavar for kind in kinds if name in kind.flags()]
    shown, rest = renamed.get(name, name), f" {value}".rstrip()
    if name.startswith("no_"):
        return f"`{name[3:]}=False`{rest}"
    if name in _SWITCHES or None in forms:
        return f"`{name}=True`{rest}"
    if value in ("auto", *re.findall(r"[a-z][\w-]*", " ".join(map(str, forms)))):
        value = repr(value)
    if not value or value[0].islower():  # the sentence goes on
        return f"`{shown}`{rest}"
    value = value.replace(",", "_") if value[0].isdigit() else value
    return f"`where({value})`" if name == "where" else f"`{shown}={value}`"


def estimator_class(model: str) -> Any:
    exports = (getattr(streamclf, name) for name in dir(streamclf))
    return next(kind for kind in exports if getattr(kind, "_name", None) == model)


def issue_warnings(messages: Iterable[str]) -> None:
    """Issue a job's warnings as `StreamclfWarning`."""
    for message in messages:
        warnings.warn(message, StreamclfWarning, stacklevel=4)
