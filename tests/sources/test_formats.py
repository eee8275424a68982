"""A format is one module and one line. This module is itself a reader, of Arrow's IPC files."""

import hashlib
from dataclasses import dataclass

import pyarrow as pa
import pytest

from streamclf.errors import DataError
from streamclf.sources.contract import InputFile
from streamclf.sources.files import formats
from streamclf.sources.files.contract import DescribedInput, FileLayout
from tests.sources.reading import catalog_of, read, write


def table_at(location):
    return pa.ipc.open_file(location.fs.cat_file(location.path)).read_all()


@dataclass
class ArrowRowReader:
    paths: tuple

    def read(self, span, rows, request):
        return table_at(span.location).slice(span.start, span.stop - span.start).to_batches(rows)


class ArrowInput(DescribedInput):
    def reader(self, paths):
        return ArrowRowReader(paths)

    def row_groups(self, reader, request):
        return [self.file.rows]

    def row_bytes(self, reader):
        return 8 * len(reader.paths)


def describe(locations, options):
    inputs = []
    for location in locations:
        table, data = table_at(location), location.fs.cat_file(location.path)
        file = InputFile(str(location), hashlib.sha256(data).hexdigest(), "", len(table), len(data))
        inputs.append(ArrowInput(location, file, FileLayout(table.schema, has_statistics=False), 0))
    return inputs


def test_one_folder_may_hold_several_formats(tmp_path, monkeypatch):
    write(tmp_path / "day=1/a.parquet", {"n": [1, 2]})
    write(tmp_path / "day=2/c", {"n": [5]})
    table = pa.table({"n": [3.5, 4.5]})
    with pa.ipc.new_file(tmp_path / "day=2/b.ARROW", table.schema) as writer:
        writer.write(table)
    with pytest.raises(DataError, match="ARROW, and cannot be read"):
        catalog_of(tmp_path)

    arrow = formats.Format("Arrow", __name__, suffixes=(".arrow",))
    monkeypatch.setattr(formats, "FORMATS", [*formats.FORMATS, arrow])
    catalog = catalog_of(tmp_path)
    assert read(catalog) == {"n": [1, 2, 3.5, 4.5, 5], "day": [1, 1, 2, 2, 2]}
    assert read(catalog, ["n"], "day == 2 and n > 4") == {"n": [4.5, 5]}
