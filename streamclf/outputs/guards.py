"""Checks that keep an output from replacing inputs, other outputs or the user's own files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from streamclf.errors import DataError, UsageError, listing
from streamclf.outputs.manifest import MANIFEST_NAME, is_manifest
from streamclf.sources.files import globs
from streamclf.sources.files.formats import CATALOG_SCHEME
from streamclf.sources.files.record import RECORD_NAME
from streamclf.sources.files.refusals import has_folder
from streamclf.stores import file_operations as files
from streamclf.stores.locations import Location


def resolve(url: str | os.PathLike[str]) -> Location:
    """Return an output's real location. A symbolic link is followed, and never replaced."""
    location = Location.parse(url)
    if location.is_web or location.protocol == "ftp":  # fsspec's FTP makes no folders
        kind = "HTTP" if location.is_web else "FTP"
        raise UsageError(f"Cannot write {location}: {kind} is for reading. Choose another output.")
    return location.at(location.real_path)


def refuse_overlap(
    output: Location, inputs: Sequence[str], *, is_note: bool = False, holds: Sequence[str] = ()
) -> None:
    """Refuse an output that holds an input, or that an input folder or glob would reach.

    A later run would read it as data, unless its name is one that readers skip (`is_note`).
    `holds` are the names of data files that it will hold.
    """
    target = str(output)
    written = [target.split("/"), *([*target.split("/"), name] for name in holds)]
    for given, path in _real_paths(output, inputs):
        if path == target or path.startswith(target.rstrip("/") + "/"):
            raise UsageError(
                f"The output {output} would replace the input {given}. Choose another output."
            )
        if not is_note and _would_read(path, written):
            raise UsageError(
                f"The output {output} lies among the input data in {given}, where the next run "
                "would read it. Choose an output elsewhere."
            )


def holds_model(folder: Location) -> bool:
    manifest = folder / MANIFEST_NAME
    return bool(files.size_of(manifest)) and is_manifest(b"".join(files.blocks_of(manifest, 200)))


def refuse_nesting(output: Location) -> None:
    """Refuse a path inside a model or predictions, since those hold only their own files."""
    folder = output
    while "/" in folder.path.strip("/"):  # up to the bucket, or the folder below the root
        folder = folder.parent
        with suppress(DataError):  # The user may have no right to read the parent folders.
            if holds_model(folder) or files.size_of(folder / RECORD_NAME):
                raise inside_output(output, folder)
            if has_folder(folder, "_delta_log"):
                raise UsageError(
                    f"{output} would lie in the Delta table {folder}. Give the table itself as "
                    "the output, or choose a place outside it."
                )


def inside_output(path: Location, output: Location) -> UsageError:
    return UsageError(
        f"{path} would lie in {output}, which holds only a model or predictions. "
        "Choose a place outside that folder."
    )


def check_folder(output: Location, inputs: Sequence[str], holds: Sequence[str] = ()) -> None:
    """Refuse an output that overlaps the inputs, lies in another output, or is a file."""
    refuse_overlap(output, inputs, holds=holds)
    refuse_nesting(output)
    if files.size_of(output) is not None:
        raise UsageError(
            f"The output {output} is a file, and a folder is to be written there. "
            "Choose another output, or remove the file."
        )


def refuse_foreign(output: Location, names: Iterable[str]) -> None:
    """Refuse an output that holds these files, if there are any."""
    if foreign := sorted(names):
        raise UsageError(
            f"{output} holds files that streamclf did not write ({listing(foreign, 3)}), so it "
            "is never replaced. Choose another output, or move them away."
        )


def needs_overwrite(output: Location, held: str) -> UsageError:
    return UsageError(
        f"{output} already holds {held}. Give --overwrite to replace it, or choose another output."
    )


def needs_append(output: Location, held: str, folders: Iterable[str]) -> UsageError:
    partitions = sorted(set(folders) - {""})
    named = f" ({listing(partitions, 3)})" if partitions else ""
    return UsageError(
        f"{output} already holds {held}{named}. Give --append to keep those rows and add these, "
        "give --overwrite to delete them all, or choose another output."
    )


def _would_read(path: str, written: list[list[str]]) -> bool:
    """Whether the input folder or glob `path` would reach one of the written paths."""
    is_pattern = glob.has_magic(path) and not os.path.lexists(path)
    may_reach = is_pattern or "/".join(written[0]).startswith(path + "/")
    return may_reach and any(globs.reaches(path.split("/"), each) for each in written)


def _real_paths(output: Location, inputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each input as it is shown, with each path by which it could be reached."""
    real_folder = cache(os.path.realpath)
    for given in inputs:
        if given.startswith(CATALOG_SCHEME):  # its folder is among the inputs too
            continue
        # A file's path on a server such as FTP's is shown without its host, and cannot be opened.
        is_shown = re.match(r"/|(ftp|sftp|ssh|smb|webhdfs):///", given)
        shown = given if is_shown else str(Location.parse(given))
        if not (output.is_local and shown.startswith("/")):
            yield shown, shown
            continue
        folder, _, name = shown.rstrip("/").rpartition("/")
        path = os.path.normpath(os.path.join(real_folder(folder or "/"), name))
        yield shown, path
        if os.path.islink(path):
            yield shown, os.path.realpath(path)
