"""The `fit` command that `inspect` suggests."""

import shlex
from collections.abc import Sequence

from streamclf.expressions.names import names
from streamclf.features.options import ColumnOptions
from streamclf.options import flag
from streamclf.rows.advice import Advice
from streamclf.rows.options import RowOptions
from streamclf.rows.scan import Scan
from streamclf.stores.redaction import redact

_MOST_BINNED = 100  # numbers; more would make a model that is far wider than it need be


def suggested_command(scan: Scan, given: RowOptions, advice: Sequence[Advice], numbers: int) -> str:
    """It has the given options, and those that the advice names."""
    declared = ColumnOptions.flags()
    options = {name: getattr(given, name) for name in declared}
    for name, text in (option for each in advice for option in each.options):
        if name != "bins":
            options[name] = (*options[name], text)
        elif numbers <= _MOST_BINNED:
            options[name] = int(text)
    moved = {*options["hash"], *options["text"], *options["exclude"]}
    options["categorical"] = tuple(name for name in options["categorical"] if name not in moved)
    words = ["streamclf", "fit", *map(redact, scan.arguments), "--label", given.label or "LABEL"]
    words += ["--where", scan.where.text] if scan.where else []
    words += ["--model", "logistic", *["--l2", "auto"] * bool(options["hash"] or options["text"])]
    for name, value in options.items():
        if value == getattr(ColumnOptions, name):
            continue
        if declared[name].parse is names:
            value = [",".join(each if names(each) == (each,) else f"`{each}`" for each in value)]
        for each in value if isinstance(value, list | tuple) else [value]:
            words += [flag(name), str(each)]
    return " ".join(map(_quoted, [*words, "-o", "model/"]))


def _quoted(word: str) -> str:
    """Double quotes read better round a filter's single ones, where a shell leaves it alone."""
    return f'"{word}"' if "'" in word and not set(word) & set('"$`\\!') else shlex.quote(word)
