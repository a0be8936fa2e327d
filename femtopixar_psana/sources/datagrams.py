"""Walks the datagrams of an xtc or xtc2 file by their headers alone."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

# A header is the time, a word that holds the datagram's kind, bytes that we skip, and the extent.
# The extent counts from the byte given beside it.
XTC2 = struct.Struct("<QI8xI"), 12
XTC1 = struct.Struct("<QI24xI"), 20
PART = struct.Struct("<6xHI")  # the header of a part of an xtc2 datagram: its kind and its extent
EXTENT = range(20, 24)  # its bytes in an xtc2 datagram
SHAPES_DATA = 1
FEWEST_ALIKE, MOST_ALIKE = 16, 256  # small datagrams that are worth checking at once
TAIL_BYTES, BLOCK_BYTES = 1 << 16, 1 << 13


class Header(NamedTuple):
    timestamp: int
    kind: int
    size: int
    offset: int


def walk(path: Path, layout: tuple[struct.Struct, int] = XTC2) -> Iterator[Header]:
    """The header of each whole datagram."""
    (header, before_extent), left = layout, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        block, block_at, at, least = b"", 0, 0, header.size
        while left >= least:
            if at + least > block_at + len(block):
                block, block_at = os.pread(file.fileno(), BLOCK_BYTES, at), at
            timestamp, word, extent = header.unpack_from(block, at - block_at)
            size = before_extent + extent
            if not least <= size <= left:
                return
            yield tuple.__new__(Header, (timestamp, word >> 24 & 0xF, size, at))  # twice as quick
            at, left = at + size, left - size


def sound_bytes(chunk: memoryview) -> int:
    """Those before the first xtc2 datagram in which some header is damaged."""
    (header, before_extent), start = XTC2, 0
    while start + header.size <= len(chunk):
        timestamp, _, extent = header.unpack_from(chunk, start)
        stop = start + before_extent + extent
        places: list[int] = []
        if not (
            timestamp
            and start + header.size <= stop <= len(chunk)
            and _tiled(chunk, start + header.size, stop, 2, places)
        ):
            break
        start = stop + (stop - start) * _alike(chunk, start, stop, places)
    return start


def _alike(chunk: memoryview, start: int, stop: int, places: list[int]) -> int:
    """How many of the next datagrams have a time, and the very headers that this one has at these places."""
    count = min((len(chunk) - start) // (stop - start), MOST_ALIKE)
    if (
        count < FEWEST_ALIKE
        or chunk[stop + EXTENT.start : stop + EXTENT.stop]
        != chunk[start + EXTENT.start : start + EXTENT.stop]
    ):
        return 0
    rows = np.frombuffer(chunk, np.uint8, count * (stop - start), start).reshape(count, -1)
    headers = rows[:, [*EXTENT, *(place - start + byte for place in places for byte in range(PART.size))]]
    alike = (headers == headers[0]).all(1) & rows[:, :8].any(1)
    return (count if alike.all() else int(alike.argmin())) - 1


def _tiled(chunk: memoryview, start: int, stop: int, depth: int, places: list[int]) -> bool:
    """Whether these bytes are whole parts, whose `places` it notes. A detector's holds two more."""
    while start + PART.size <= stop:
        kind, extent = PART.unpack_from(chunk, start)
        places.append(start)
        if not PART.size <= extent <= stop - start:
            return False
        if (
            depth > 1
            and kind & 0xFFF == SHAPES_DATA
            and not _tiled(chunk, start + PART.size, start + extent, depth - 1, places)
        ):
            return False
        start += extent
    return start == stop


def ends_with(path: Path, timestamp: int) -> bool:
    """Whether a datagram of this time lies at the file's end."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return struct.pack("<Q", timestamp) in file.read()
