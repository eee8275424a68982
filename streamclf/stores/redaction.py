"""Keeps credentials out of text that users see or that we store."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# Up to the last `@` of the authority. A key may hold `/`, so `name:...@` is cut wherever it ends.
_USER = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+(?:/|$))\S*@|[^/\s]*@)")
_QUERY = re.compile(r"(\bhttps?://[^\s?'\"]*)\?[^\s'\"]*")
_SECRET_WORD = "sig|signature|token|credential|key|keyid|secret|password|passwd|pwd"
_SIGNED = re.compile(rf"[?&;][\w.-]*(?:{_SECRET_WORD})=[^\s'\"]*", re.I)
_PASSWORD = re.compile(r"://[^/:@\[?]*:(?!\d*(?:/|$)|\d+\?)(.+?)@(?![^/?]*@)", re.S)
_PARAMETER = re.compile(rf"(?:{_SECRET_WORD})=([^&;]+)", re.I)
_SECRET_VARIABLE = re.compile(
    r"SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|CONNECTION_STRING|_KEY$|CREDENTIAL$"
)
_SECRET_SETTING = re.compile(r"(?:token|credential|key|secret|password|authorization)$", re.I)
_SHORTEST_SECRET = 8  # shorter values are ordinary words, which a message may need


def redact_url(text: str) -> str:
    """Remove the user, password and query from each URL in a text."""
    if "://" not in text:
        return text
    text = _QUERY.sub(r"\1", _USER.sub("", text))
    return _SIGNED.sub("", text) if "?" in text else text  # a folder may be named `a&key=1`


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """A message free of URL credentials, of the environment's keys, and of these `secrets`."""
    keys = [
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_VARIABLE.search(name)
    ]
    for secret in sorted(filter(None, {*keys, *secrets}), key=len, reverse=True):
        is_short = len(secret) < _SHORTEST_SECRET  # and so may be part of an ordinary word
        text = re.sub(
            (r"(?<!\w){}(?!\w)" if is_short else "{}").format(re.escape(secret)), "***", text
        )
    return _SIGNED.sub("", redact_url(text))


def secrets_of_url(url: str) -> list[str]:
    """The password and tokens in a URL, which a library may quote apart from the URL."""
    found = [*_PASSWORD.findall(url), *_PARAMETER.findall(url)]
    return [*found, *map(unquote, found)]


def secrets_of_settings(settings: Mapping[str, Any]) -> Iterator[str]:
    """The secret values among a catalog's settings, at any depth."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from secrets_of_settings(value)
        elif _SECRET_SETTING.search(name):
            # The value may be `client:secret` or `Bearer token`.
            yield from (str(value), re.split("[: ]", str(value), maxsplit=1)[-1])
        elif isinstance(value, str) and re.search("[@=]", value):
            # Database drivers each have their own way to put a password in an address.
            yield from (value, *secrets_of_url(value))


def has_unescaped_password(url: str) -> bool:
    """Whether a password has a character at which libraries would cut it and quote the rest."""
    return any(re.search(r"[/?#\s]", password) for password in _PASSWORD.findall(url))
