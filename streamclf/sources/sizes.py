"""Measures the decoded size of text and lists, which footers and dictionaries do not give."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.features.values import value_type
from streamclf.sources.schema import child_types, is_bytes, is_text, working_type

_TIGHT_BYTES = 256_000_000
ITEM_BYTES = 8  # the least that an item of a list counts for, since it is worked on as a number
COLUMN_BYTES = 600  # an Arrow array, apart from its values
# Splitting text into words takes about 20 times its size, where a batch is allowed 5 times its own.
_PROSE_WEIGHT, _NAME_BYTES = 8, 32  # shorter values are taken for names, which are not split
_LISTS = (pa.ListType, pa.LargeListType)


def release_unused_memory(task_bytes: int | None) -> None:
    """Return Arrow's freed memory to the system. That is slow, so only tasks short of memory do."""
    if task_bytes is not None and task_bytes < _TIGHT_BYTES:
        pa.default_memory_pool().release_unused()


def held_bytes(data: pa.Array | pa.RecordBatch | pa.Table) -> int:
    try:
        return int(data.nbytes)
    except pa.ArrowTypeError:  # pyarrow 22 cannot tell a view's share of its buffers
        return int(data.get_total_buffer_size())


def holds_text(kind: pa.DataType) -> bool:
    """Whether a type has strings or bytes, at any depth."""
    if pa.types.is_dictionary(kind):
        return holds_text(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return holds_text(kind.storage_type)
    return is_text(kind) or is_bytes(kind) or any(map(holds_text, child_types(kind)))


def is_uneven(kind: pa.DataType) -> bool:
    """Whether rows of a type vary in size: it has text or variable-length lists, at any depth."""
    if pa.types.is_primitive(kind):
        return False
    if isinstance(kind, pa.BaseExtensionType):
        return is_uneven(kind.storage_type)
    return isinstance(kind, _LISTS) or holds_text(kind) or any(map(is_uneven, child_types(kind)))


def slices_within(table: pa.RecordBatch, most: int) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Halve a batch until each slice decodes to at most `most` bytes; yield slices and sizes."""
    size = varying_bytes(table, most, _PROSE_WEIGHT)
    if size > most and len(table) > 1:
        halves = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
        # Slices of views share all their bytes, so cutting those would gain nothing.
        if min(varying_bytes(half, most, _PROSE_WEIGHT) for half in halves) < 0.9 * size:
            for half in halves:
                yield from slices_within(half, most)
            return
    yield table, size


def varying_bytes(table: pa.RecordBatch, enough: int = 0, prose_weight: int = 1) -> int:
    """The decoded size of the variable-width columns, or an upper bound if that is under `enough`.

    Long text counts `prose_weight` times.
    """
    kinds = enumerate(table.schema.types)
    columns = [table.column(number) for number, kind in kinds if not pa.types.is_primitive(kind)]
    for exactly in (False, True):
        total = 0
        for column in columns:
            total += (size := _decoded_bytes(column, exactly))
            if is_text(value_type(column.type)):
                total += (prose_weight - 1) * max(size - _NAME_BYTES * len(column), 0)
        if 2 * total <= enough:
            break
    return total


def _decoded_bytes(array: pa.Array, exactly: bool) -> int:
    """The decoded size. Unless `exactly`, every string of a dictionary counts as its longest."""
    if working_type(array.type) != array.type:
        return int(array.get_total_buffer_size())
    if isinstance(array.type, _LISTS) and len(array):
        offsets = array.offsets
        return max(held_bytes(array), ITEM_BYTES * (offsets[-1].as_py() - offsets[0].as_py()))
    if not pa.types.is_dictionary(array.type):
        return held_bytes(array)
    values = array.dictionary
    if not holds_text(values.type) or values.type.num_fields or not len(values):
        return int(array.indices.nbytes)
    if not exactly and values.type == pa.string():
        starts = np.frombuffer(values.buffers()[1], np.int32, len(values) + 1, 4 * values.offset)
        return int(np.diff(starts).max()) * len(array)
    lengths = pc.binary_length(values.cast(working_type(values.type)))
    return pc.sum(lengths.take(array.indices)).as_py() or 0
