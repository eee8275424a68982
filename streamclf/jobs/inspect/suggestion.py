"""The `fit` command that `inspect` suggests."""

import shlex

from streamclf.expressions.names import names
from streamclf.features.options import ColumnOptions
from streamclf.options import flag
from streamclf.rows.options import RowOptions
from streamclf.rows.selection import Selection
from streamclf.stores.redaction import redact_url


def suggested_command(data: Selection, given: RowOptions) -> str:
    """The fit of the inspected rows, with the options that were given."""
    declared = ColumnOptions.flags()
    options = {name: getattr(given, name) for name in declared}
    paths = data.source if isinstance(data.source, tuple) else ()
    # A path that starts with a dash would be taken for an option.
    words = ["streamclf", "fit", *("./" * p.startswith("-") + redact_url(p) for p in paths)]
    if data.labels and isinstance(table := data.labels.rows.source, tuple):
        words += ["--labels", redact_url(table[0]), "--on", ",".join(data.labels.keys)]
    words += ["--label", given.label or "LABEL"]
    words += ["--where", data.where.text] if data.where else []
    words += [] if data.table_version is None else ["--table-version", str(data.table_version)]
    words += ["--encoding", data.encoding] if data.encoding else []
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
