"""The `fit` command that `inspect` suggests."""

import shlex
from collections.abc import Sequence

from streamclf.expressions.names import names
from streamclf.features.options import ColumnOptions
from streamclf.learning.drafting.advice import Advice
from streamclf.options import flag
from streamclf.rows.options import RowOptions
from streamclf.rows.selection import Selection
from streamclf.stores.redaction import redact_url

_MOST_BINNED = 100  # numbers; more would make a model that is far wider than it need be


def suggested_command(
    data: Selection, given: RowOptions, advice: Sequence[Advice], numbers: int
) -> str:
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
    paths = data.source if isinstance(data.source, tuple) else ()
    # A path that starts with a dash would be taken for an option.
    words = ["streamclf", "fit", *("./" * p.startswith("-") + redact_url(p) for p in paths)]
    if data.labels and isinstance(table := data.labels.rows.source, tuple):
        words += ["--labels", redact_url(table[0]), "--on", ",".join(data.labels.keys)]
    words += ["--label", given.label or "LABEL"]
    words += ["--where", data.where.text] if data.where else []
    words += [] if data.table_version is None else ["--table-version", str(data.table_version)]
    words += ["--encoding", data.encoding] if data.encoding else []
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
