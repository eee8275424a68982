"""Lists the columns of an Arrow schema, and converts arrays to the types that a pass works in."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamclf.errors import DataError
from streamclf.features.values import is_vector, value_type
from streamclf.sources.contract import Column
from streamclf.sources.meanings import Meaning, meaning_of, stored_type, stored_values

Path = tuple[str, ...]  # a top-level name, then the names of the struct fields within it
_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
CAST_FAULTS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)


def walk(schema: pa.Schema) -> Iterator[tuple[Path, pa.DataType, Meaning | None]]:
    """Each top-level column, with a struct followed by its leaves; the types are as stored."""
    for field in schema:
        kind = stored_type(field.type)
        yield (field.name,), kind, meaning_of(field)
        if pa.types.is_struct(kind):
            for inner in kind:
                yield from _leaves((field.name,), inner)


def columns_of(schema: pa.Schema) -> dict[str, Column]:
    """The columns by name. A name that stands for two things has a `problem`."""
    index = pandas_index(schema)
    columns: dict[str, Column] = {}
    for path, kind, meaning in walk(schema):
        name = ".".join(path)
        problem = f"There are two columns named {name!r}. Rename one." if name in columns else None
        parent = path[0] if len(path) > 1 else None
        column = Column(name, kind, problem, path[0] in index, parent)
        columns[name] = column.with_meaning(meaning) if meaning else column
    return columns


def pandas_index(schema: pa.Schema) -> frozenset[str]:
    """The columns in which pandas, or Dask, stored a frame's index."""
    unnamed = [name for name in schema.names if name.startswith(("__index_level_", "__null_dask_"))]
    try:
        listed = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return frozenset([*unnamed, *(name for name in listed if isinstance(name, str))])
    except (KeyError, TypeError, ValueError):
        return frozenset(unnamed)


def project(table: pa.RecordBatch, columns: Sequence[Column]) -> pa.RecordBatch:
    """Select these columns or struct leaves from a batch, each in its `working_form`."""
    if not columns:
        return table.select([])
    arrays = []
    for column in columns:
        array = extract(table, _path_of(column, table.schema))
        try:
            arrays.append(working_form(array, column.stored_type))
        except CAST_FAULTS as error:
            raise DataError(
                f"Column {column.name!r} holds {array.type}, which cannot be read as "
                f"{column.type}: {error}. Give the column one type throughout."
            ) from error
    return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])


def extract(table: pa.RecordBatch, path: Path) -> pa.Array:
    """A column or a struct's leaf, which is null wherever a struct around it is."""
    array = stored_values(table.column(path[0]))
    for name in path[1:]:
        if not pa.types.is_struct(array.type):  # a writer may give an all-null column any type
            break
        array = stored_values(pc.struct_field(array, [array.type.get_field_index(name)]))
    return array


def working_form(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The array as `kind` with views widened; a dictionary stays one, with int32 codes.

    A value that `kind` cannot hold raises one of `CAST_FAULTS`.
    """
    if pa.types.is_dictionary(array.type):
        values = working_form(array.dictionary, value_type(kind))
        distinct = is_text(values.type) or values.type == working_type(array.type.value_type)
        if values.null_count or not distinct:
            return values.take(array.indices)
        if array.type.index_type == pa.int32() and values.type == array.type.value_type:
            return array
        return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), values, safe=False)
    if pa.types.is_dictionary(kind):
        return working_form(array, kind.value_type).dictionary_encode()
    wanted = working_type(kind)
    if array.type == wanted:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    if pa.types.is_run_end_encoded(array.type):
        return working_form(pc.run_end_decode(array), kind)
    if has_list_view(array.type):  # Arrow's cast would garble list views
        return working_form(_without_list_views(array), kind)
    if pa.types.is_decimal(array.type) and pa.types.is_floating(wanted):
        is_whole = array.type.scale == 0
        # Whole numbers must stay exact; of others, Arrow's direct cast misses the nearest float.
        array = array.cast(pa.string())
        array = array.cast(pa.int64()) if is_whole else array
    return array.cast(wanted)


def working_type(kind: pa.DataType) -> pa.DataType:
    """The type without views or narrow decimals at any depth: few of Arrow's kernels take them."""
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if not kind.num_fields:
        return kind
    if pa.types.is_run_end_encoded(kind):
        return working_type(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct([_working_field(field) for field in kind])
    if pa.types.is_map(kind):
        key, item = _working_field(kind.key_field), _working_field(kind.item_field)
        return pa.map_(key, item, kind.keys_sorted)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_working_field(kind.value_field), kind.list_size)
    if is_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return make(_working_field(kind.value_field))
    return kind


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, lists + _LIST_VIEWS) and not pa.types.is_map(kind)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def child_types(kind: pa.DataType) -> list[pa.DataType]:
    return [kind.field(number).type for number in range(kind.num_fields)]


def has_list_view(kind: pa.DataType) -> bool:
    return isinstance(kind, _LIST_VIEWS) or any(map(has_list_view, child_types(kind)))


def _without_list_views(array: pa.Array) -> pa.Array:
    if not isinstance(array.type, _LIST_VIEWS):  # the views are nested, which is rare
        return pa.array(array.to_pylist(), working_type(array.type))
    offsets = np.append(0, np.cumsum(array.value_lengths().fill_null(0).to_numpy()))
    return pa.LargeListArray.from_arrays(offsets, array.flatten(), mask=array.is_null())


def _working_field(field: pa.Field) -> pa.Field:
    return field.with_type(working_type(field.type))


def _leaves(path: Path, field: pa.Field) -> Iterator[tuple[Path, pa.DataType, Meaning | None]]:
    """The leaves of a field. A struct that is one value, such as a vector, precedes its own."""
    path, kind, meaning = (*path, field.name), stored_type(field.type), meaning_of(field)
    if meaning or is_vector(kind) or not pa.types.is_struct(kind):
        yield path, kind, meaning
    if pa.types.is_struct(kind):
        for inner in kind:
            yield from _leaves(path, inner)


def _path_of(column: Column, schema: pa.Schema) -> Path:
    top = column.parent or column.name
    if schema.get_field_index(top) >= 0:
        if column.parent is None or pa.types.is_null(schema.field(top).type):
            return (top,)
        for path, *_ in _leaves((), schema.field(top)):
            if ".".join(path) == column.name:
                return path
    raise DataError(f"Column {column.name!r} is missing from part of the data. Add it throughout.")
