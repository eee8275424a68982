"""Finding a table's columns in one of its files, which may be older than their names."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa

from streamclf.sources.meanings import stored_type, stored_values
from streamclf.sources.schema import Path
from streamclf.sources.tables.snapshot import FIELD_ID, STORED_NAMES


class Bound(NamedTuple):
    """A field of the table, and what a file has for it."""

    name: str
    stored: str | None  # None if the file is older than the field
    id: bytes | None = None
    inner: tuple[Bound, ...] = ()  # none where the file's are the table's


def bind(fields: Iterable[pa.Field], in_file: Collection[pa.Field]) -> tuple[Bound, ...]:
    by_id = {id: item for item in in_file if (id := _id(item))}
    by_name = {item.name.casefold(): item for item in in_file} | {f.name: f for f in in_file}
    bound = []
    for item in fields:
        if by_id and (id := _id(item)):
            found = by_id.get(id)
        else:
            names = json.loads((item.metadata or {}).get(STORED_NAMES, "null")) or [item.name]
            spellings = (each for name in names for each in (name, name.casefold()))
            found = next((by_name[name] for name in spellings if name in by_name), None)
        inner = () if found is None else _inside(item.type, stored_type(found.type))
        bound.append(Bound(item.name, None if found is None else found.name, _id(item), inner))
    return tuple(bound)


def stored_path(path: Path, bound: Iterable[Bound]) -> Path | None:
    """What to read for a column or a struct's leaf."""
    found = next((each for each in bound if each.name == path[0]), None)
    if found is None or found.stored is None:
        return None
    if not (found.inner and path[1:]):
        return (found.stored, *path[1:])
    rest = stored_path(path[1:], found.inner)
    return rest and (found.stored, *rest)


def renamed(array: pa.Array, inner: tuple[Bound, ...]) -> pa.Array:
    """With the table's names at every depth. A field that was not read is null."""
    array = stored_values(array)
    if not inner or not array.type.num_fields:
        return array
    if pa.types.is_struct(array.type):
        held = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [
            renamed(held[each.stored], each.inner) if each.stored in held else pa.nulls(len(array))
            for each in inner
        ]
        return pa.StructArray.from_arrays(fields, [b.name for b in inner], mask=array.is_null())
    array = pa.concat_arrays([array])  # so that it starts at its buffers' start
    if pa.types.is_map(array.type):
        keys, items = renamed(array.keys, inner[0].inner), renamed(array.items, inner[1].inner)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=array.is_null())
    array = array.cast(pa.large_list(array.type.value_field))
    values = renamed(array.values, inner[0].inner)
    return pa.LargeListArray.from_arrays(array.offsets, values, mask=array.is_null())


def _inside(kind: pa.DataType, in_file: pa.DataType) -> tuple[Bound, ...]:
    if pa.types.is_struct(kind) and pa.types.is_struct(in_file):
        inner = bind(kind, list(in_file))
        same = [b.stored for b in inner] == in_file.names == kind.names
    else:  # the parts of a list or a map go by their places
        pairs = zip(_parts(kind), _parts(in_file), strict=False)
        inner, same = tuple(Bound("", "", None, _inside(*pair)) for pair in pairs), True
    return () if same and not any(each.inner for each in inner) else inner


def _parts(kind: pa.DataType) -> list[pa.DataType]:
    if pa.types.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.value_type] if kind.num_fields and not pa.types.is_struct(kind) else []


def _id(item: pa.Field) -> bytes | None:
    id: bytes | None = (item.metadata or {}).get(FIELD_ID)
    return None if id == b"-1" else id
