"""Refusals of an append that would repeat an output's rows, or lose them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

import pyarrow as pa

from streamclf.arrays import Json
from streamclf.errors import DataError, UsageError
from streamclf.sources.files import hive
from streamclf.stores.locations import Location


class Selected(Protocol):
    """The rows that a job scores; see `jobs/predict/selected.py`."""

    key: str  # a digest of the rows
    filters: dict[str, str]  # the filter, by a digest of each path or table that is read

    @property
    def fixed_columns(self) -> set[str]: ...

    def count_shared(self, others: Iterable[Mapping[str, str]]) -> int: ...


def input_partition(folder: str) -> str:
    """The folder without its predicted class, which changes when the same rows are scored again."""
    return "/".join(name for name in folder.split("/") if not name.startswith("prediction="))


def overlap_warnings(output: Location, own: Selected, earlier: Sequence[Json]) -> list[str]:
    """Refuse rows that an earlier job may have added. Only warn if just the model differs."""
    others = [other["filters"] for other in earlier if other["key"] != own.key]
    try:
        shared = own.count_shared(others)
    except (UsageError, DataError) as error:
        raise UsageError(
            f"{output} holds rows from this job's files, and their --where cannot be tested on "
            f"this data, so --append might repeat them. Choose another output. {error}"
        ) from None
    if shared:
        raise UsageError(
            f"{output} already holds rows from the same files, and --append could repeat "
            f"{shared:,} of this job's rows. Give only new files, under new names, or a --where "
            "that selects only new rows. Or write another output with --partition-by."
        )
    twice = len(others) < len(earlier)
    return [f"{output} also holds these rows as another model scored them."] if twice else []


def check_spelling(output: Location, held: Collection[str], coming: Collection[str]) -> None:
    """Refuse folders whose keys are written in another way than those of the output."""
    old, new = ([hive.keys_of(folder, "") for folder in each] for each in (held, coming))
    for name in new[0] if new else ():
        ours, theirs = ({text for keys in each if (text := keys.get(name))} for each in (new, old))
        kinds = [hive.infer_type(texts)[0] for texts in (ours, theirs, ours | theirs)]
        if kinds[2] == pa.string() and pa.string() not in kinds[:2]:
            raise UsageError(
                f"{output} has folders such as {name}={min(theirs)}, and this job would write "
                f"{name}={min(ours)}. Give {name!r} the type that it had, or choose another output."
            )


def replacement_warnings(
    output: Location,
    going: Iterable[tuple[str, int]],
    coming: Iterable[tuple[str, int]],
    fixed: Collection[str],
) -> list[str]:
    """Compare the rows of each replaced partition, given as the folder and rows of each file.

    Losing most of a partition is refused, unless the filter has `fixed` one of its keys.
    """
    old, new = Counter[str](), Counter[str]()
    for counts, files in ((old, going), (new, coming)):
        for folder, rows in files:
            counts[input_partition(folder)] += rows
    changed = sorted(folder for folder in new if folder and old[folder])
    for folder in changed:
        if 2 * new[folder] < old[folder] and not hive.keys_of(folder, "").keys() & fixed:
            raise DataError(
                f"--append would replace the {old[folder]:,} rows of {folder} in {output} with "
                f"only {new[folder]:,}. If these came late, score them together with the rest of "
                "that partition, or leave them out. To replace it as it is, name it with == in "
                "--where."
            )
    return [
        f"{folder} had {old[folder]:,} rows, which this job's {new[folder]:,} replaced."
        for folder in changed[:5]
    ]
