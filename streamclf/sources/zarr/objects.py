"""Reads a Zarr group's stored objects. On a store, each must still be the one that was listed."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest

from streamclf.stores import read_ahead, stamps
from streamclf.stores.locations import Location

Listed = Mapping[str, stamps.Status]  # stored objects, by key


def read_ranges(
    group: Location, listed: Listed, ranges: Sequence[tuple[str, int, int]]
) -> list[bytes]:
    """Read small ranges, each given as a key, a start and a stop."""
    if group.is_local:
        return [stamps.fetch_range(group / key, start, stop) for key, start, stop in ranges]
    wanted = ((group / key, listed[key], start, stop) for key, start, stop in ranges)
    return read_ahead.read_metadata(wanted)


class ListedStore(Store):
    """A remote group for Zarr to read. `held` has bytes that are already fetched, by key."""

    supports_writes = supports_deletes = supports_listing = False

    def __init__(self, group: Location, listed: Listed) -> None:
        super().__init__(read_only=True)
        self._group, self._listed = group, listed
        self.held: dict[str, read_ahead.Parts] = {}

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if (status := self._listed.get(key)) is None:
            return None
        match byte_range:
            case RangeByteRequest(start, end):
                wanted = slice(start, end)
            case OffsetByteRequest(offset):
                wanted = slice(offset, None)
            case SuffixByteRequest(suffix):
                wanted = slice(-suffix, None)
            case _:
                wanted = slice(None)
        start, stop, _ = wanted.indices(status[0])
        if (data := read_ahead.within(self.held.get(key, []), start, stop)) is None:
            request = read_ahead.request_range(self._group / key, status, start, stop)
            data = await asyncio.wrap_future(request)
        return prototype.buffer.from_bytes(data)

    def _unused(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("reading an array needs only `get`")

    get_partial_values = exists = set = delete = list = list_prefix = list_dir = _unused
