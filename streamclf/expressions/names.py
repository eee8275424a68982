"""Lists of names, as `--features` and its like take them."""

import re


def names(given: list[str] | str | None) -> tuple[str, ...]:
    """Names parted by commas, in one text or several. Backticks keep commas and spaces."""
    found: list[str] = []
    for text in [given] if isinstance(given, str) else given or []:
        for token in re.findall(r"\s*`[^`]*`\s*|[^,]+", text):
            if name := token.strip():
                found.append(name[1:-1] if re.fullmatch(r"`.*`", name, re.DOTALL) else name)
    return tuple(found)
