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
PART = struct.Struct("<6xHI")  # the header of a part of an xtc2 datagram: its kind and its extent
SHAPES_DATA = 1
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


def sound_bytes(chunk: memoryview) -> int:
    """Those before the first xtc2 datagram in which some header is damaged."""
    (header, before_extent), start = XTC2, 0
    while start + header.size <= len(chunk):
        timestamp, _, extent = header.unpack_from(chunk, start)
        stop = start + before_extent + extent
        if not (
            timestamp
            and start + header.size <= stop <= len(chunk)
            and _tiled(chunk, start + header.size, stop, 2)
        ):
            break
        start = stop
    return start


def _tiled(chunk: memoryview, start: int, stop: int, depth: int) -> bool:
    """Whether these bytes are whole parts. A detector's part holds two more: its shapes and its data."""
    while start + PART.size <= stop:
        kind, extent = PART.unpack_from(chunk, start)
        if not PART.size <= extent <= stop - start:
            return False
        if (
            depth > 1
            and kind & 0xFFF == SHAPES_DATA
            and not _tiled(chunk, start + PART.size, start + extent, depth - 1)
        ):
            return False
        start += extent
    return start == stop


def ends_with(path: Path, timestamp: int) -> bool:
    """Whether a datagram of this time lies at the file's end."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return struct.pack("<Q", timestamp) in file.read()
