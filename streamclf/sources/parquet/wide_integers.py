"""Opens files in which Polars declares 128-bit integers, of which Arrow would read no column.

Dropping the footer's Arrow schema would lose the other columns' zones and categories, so it is
edited instead. It is a FlatBuffer, laid out as in Arrow's `Message.fbs` and `Schema.fbs`.
"""

import base64
import re
import struct
from collections.abc import Iterator

ARROW_SCHEMA = b"ARROW:schema"
_NOTE = re.compile(ARROW_SCHEMA + rb"\x18[\x80-\xff]*[\x00-\x7f](/////[A-Za-z0-9+/]+=*)")
_PREFIX = 8  # a marker and a length
_HEADER, _FIELDS, _NAME, _TYPE_TAG, _TYPE, _CHILDREN, _BITS = 2, 1, 0, 2, 3, 5, 0
_INTEGER = 2


def narrowed(footer: bytes) -> tuple[bytes, list[str]]:
    """The footer with such integers noted as 64-bit, and the columns that hold any."""
    if (note := _NOTE.search(footer)) is None:
        return footer, []
    try:
        data, names = bytearray(base64.b64decode(note[1])), []
        schema = _follow(data, _field_at(data, _follow(data, _PREFIX), _HEADER))
        for name, place in _integers(data, _field_at(data, schema, _FIELDS), None):
            if _number(data, place) > 64:
                struct.pack_into("<i", data, place, 64)
                names.append(name)
    except (struct.error, ValueError, IndexError, RecursionError):
        return footer, []  # Arrow reports the damage
    return footer[: note.start(1)] + base64.b64encode(data) + footer[note.end(1) :], names


def _integers(data: bytearray, fields: int, top: str | None) -> Iterator[tuple[str, int]]:
    """Each integer type's top-level column, and where its width is."""
    if not fields:
        return
    vector = _follow(data, fields)
    for number in range(_number(data, vector)):
        field = _follow(data, vector + 4 + 4 * number)
        text = _follow(data, _field_at(data, field, _NAME))
        name = top or data[text + 4 : text + 4 + _number(data, text)].decode(errors="replace")
        if data[_field_at(data, field, _TYPE_TAG)] == _INTEGER:
            yield name, _field_at(data, _follow(data, _field_at(data, field, _TYPE)), _BITS)
        yield from _integers(data, _field_at(data, field, _CHILDREN), name)


def _field_at(data: bytearray, table: int, number: int) -> int:
    """The position of a FlatBuffer table's field; 0 if the field is absent."""
    layout = table - _number(data, table)
    if 4 + 2 * number >= struct.unpack_from("<H", data, layout)[0]:
        return 0
    (offset,) = struct.unpack_from("<H", data, layout + 4 + 2 * number)
    return table + offset if offset else 0


def _follow(data: bytearray, place: int) -> int:
    return place + _number(data, place)


def _number(data: bytearray, place: int) -> int:
    return int(struct.unpack_from("<i", data, place)[0])
