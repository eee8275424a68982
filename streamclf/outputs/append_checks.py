"""Refusals of an append that would repeat an output's rows, or lose them."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import pyarrow as pa

from streamclf.errors import DataError, UsageError
from streamclf.sources.files import hive
from streamclf.stores.locations import Location

# For each input file, by a digest: the parts of the filter that some of its rows may fail.
SelectedRows = Mapping[str, Sequence[str]]


def input_partition(folder: str) -> str:
    """The folder without its predicted class, which changes when the same rows are scored again."""
    return "/".join(name for name in folder.split("/") if not name.startswith("prediction="))


def check_no_overlap(output: Location, own: SelectedRows, earlier: Iterable[SelectedRows]) -> None:
    """Refuse rows that an earlier job added, unless this job is that one with another model."""
    for other in earlier:
        pairs = [(set(own[file]), set(other[file])) for file in own.keys() & other.keys()]
        if other != own and (shared := sum(a <= b or b <= a for a, b in pairs)):
            raise UsageError(
                f"{output} already holds rows of {shared:,} of this job's files, which --append "
                "would repeat. Give only the new files, or a --where that selects only the new "
                "rows. To score all the rows again, use --overwrite."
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
    filtered: Collection[str],
) -> list[str]:
    """Compare the rows of each replaced partition, given as the folder and rows of each file.

    Losing most of a partition is refused, unless the `filtered` columns single it out.
    """
    old, new = Counter[str](), Counter[str]()
    for counts, files in ((old, going), (new, coming)):
        for folder, rows in files:
            counts[input_partition(folder)] += rows
    keys = (hive.keys_of(folder, "") for folder in new)
    named = {tuple(text for name, text in each.items() if name in filtered) for each in keys}
    changed = sorted(folder for folder in new if folder and old[folder] not in (0, new[folder]))
    for folder in changed:
        if 2 * new[folder] < old[folder] and not (len(named) == 1 and all(named)):
            raise DataError(
                f"--append would replace the {old[folder]:,} rows of {folder} in {output} with "
                f"only {new[folder]:,}. If these came late, score them together with the rest of "
                "that partition, or leave them out. To replace it as it is, give a --where that "
                "selects it alone by its key."
            )
    return [
        f"{folder} had {old[folder]:,} rows, which this job's {new[folder]:,} replaced."
        for folder in changed[:5]
    ]
