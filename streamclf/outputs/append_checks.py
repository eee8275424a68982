"""Refusals of an append that would repeat an output's rows, or lose them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

import pyarrow as pa

from streamclf.errors import DataError, UsageError
from streamclf.sources.files import hive
from streamclf.stores.locations import Location


class Selected(Protocol):
    """The rows that a job scores; see `jobs/predict/selected.py`."""

    by_file: dict[str, list[str]]

    @property
    def fixed_columns(self) -> set[str]: ...

    def count_shared(self, others: Iterable[Mapping[str, Sequence[str]]]) -> int: ...


def input_partition(folder: str) -> str:
    """The folder without its predicted class, which changes when the same rows are scored again."""
    return "/".join(name for name in folder.split("/") if not name.startswith("prediction="))


def check_no_overlap(
    output: Location, own: Selected, earlier: Iterable[Mapping[str, Sequence[str]]]
) -> None:
    """Refuse rows that an earlier job added, unless that job selected exactly the same rows."""
    if shared := own.count_shared(other for other in earlier if other != own.by_file):
        raise UsageError(
            f"{output} already holds {shared:,} of this job's rows, which --append would repeat. "
            "Give only the new files, or a --where that selects only the new rows. To score all "
            "the rows again, use --overwrite."
        )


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
