"""Small tables that users type or save."""

import csv
import os

from streamclf.errors import UsageError
from streamclf.features.constellations import FORMS
from streamclf.storage.single_file import read_file


def read_embedding(path: str | os.PathLike[str]) -> dict[str, list[float]]:
    """Each line is a class, then its vector."""
    rows = list(csv.reader(read_file(os.fspath(path)).decode("utf-8-sig").splitlines()))
    try:
        return {row[0]: [float(cell) for cell in row[1:]] for row in rows if row}
    except ValueError as error:
        raise UsageError(f"--embedding is {FORMS}: {error}.") from None
