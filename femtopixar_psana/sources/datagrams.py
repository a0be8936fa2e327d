"""Walks the datagrams of an xtc or xtc2 file by their headers alone."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

# A header is the time, a word that holds the datagram's kind, bytes that we skip, and the extent.
# The extent counts from the byte given beside it.
XTC2 = struct.Struct("<QI8xI"), 12
XTC1 = struct.Struct("<QI24xI"), 20
TAIL_BYTES = 1 << 16


class Header(NamedTuple):
    timestamp: int
    kind: int
    size: int
    offset: int


def walk(path: Path, layout: tuple[struct.Struct, int] = XTC2) -> Iterator[Header]:
    """The header of each whole datagram."""
    (header, before_extent), left = layout, path.stat().st_size
    with path.open("rb") as file:
        while left >= header.size:
            timestamp, word, extent = header.unpack(file.read(header.size))
            size = before_extent + extent
            if not header.size <= size <= left:
                return
            yield Header(timestamp, word >> 24 & 0xF, size, file.tell() - header.size)
            file.seek(size - header.size, 1)
            left -= size


def ends_with(path: Path, timestamp: int) -> bool:
    """Whether a datagram of this time lies at the file's end."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return struct.pack("<Q", timestamp) in file.read()
