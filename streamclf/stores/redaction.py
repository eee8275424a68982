"""Keeps credentials out of text that users see or that we store."""

import os
import re

# Up to the last `@` of the authority. A key may hold `/`, so `name:...@` is cut wherever it ends.
_USER = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+(?:/|$))\S*@|[^/\s]*@)")
_QUERY = re.compile(r"(\bhttps?://[^\s?'\"]*)\?[^\s'\"]*")
_SIGNED = re.compile(
    r"[?&][\w-]*(?:sig|signature|token|credential|key|keyid|secret|password)=[^\s'\"]*", re.I
)
_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|ACCESS_KEY|ACCOUNT_KEY|CONNECTION_STRING|_KEY$")
_SHORTEST_SECRET = 8  # shorter values are ordinary words, which a message may need


def redact_url(text: str) -> str:
    """The text, with each URL in it cut free of its user, password and query."""
    if "://" not in text:
        return text
    text = _QUERY.sub(r"\1", _USER.sub("", text))
    return _SIGNED.sub("", text) if "?" in text else text  # a folder may be named `a&key=1`


def redact(text: str) -> str:
    """A message from a library, free of URL credentials and of the environment's keys."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return _SIGNED.sub("", redact_url(text))
