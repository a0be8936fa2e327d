"""Frames as the pages of a TIFF file."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile

from ...core.errors import InputError
from .contents import Array, Contents, Pages, holds_numbers
from .npy import Mapped

# tifffile logs damage and reads on. It is refused here, so no rank need print that log.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    # Without OME's description, which may take pages from other files, each file stands for itself.
    with TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False, is_scanimage=False) as file:
        _check_whole(file, path)
        yield Contents(path, dict(_stacks(file, path)), only_pictures=True)


def _check_whole(file: Any, path: Path) -> None:
    """tifffile takes a file that is cut short for one with fewer pages."""
    handle, count = file.filehandle, len(file.pages)
    whole = count and all(
        0 < size <= handle.size - offset
        for page in file.pages
        for offset, size in zip(page.dataoffsets, page.databytecounts)
    )
    if whole:
        handle.seek(file.pages.next_page_offset)
        whole = handle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    if not whole:
        raise InputError(f"{path} is damaged or cut short: its pages do not all lie within it")


def _stacks(file: Any, path: Path) -> Iterator[tuple[str, Array]]:
    pages = [page for page in file.pages if not page.keyframe.is_reduced]  # those are thumbnails
    if odd := [page for page in pages if page.dtype is None or not holds_numbers(page)]:
        raise InputError(f"page {odd[0].index} of {path} holds no counts; frames must be integers or floats")
    if any(page.ndim != 2 for page in pages):
        yield "pages", _planes(file, path)
        return
    declared = (file.imagej_metadata or {}).get("images", 1)
    if len(pages) == 1 and (count := max(declared, _shaped_count(file, pages[0]))) > 1:
        # Beyond 4 GB, ImageJ describes only the first picture, and the others follow it.
        (page,) = pages
        if not page.is_final:
            raise InputError(f"{path} is damaged or cut short: it has 1 of its {count} pages")
        dtype = page.dtype.newbyteorder(file.byteorder)
        whole: Array = Mapped(path, page.dataoffsets[0], (count, *page.shape), dtype)
        yield from _with_parts("pages", whole, file.series[0].shape[:-2])
        return
    if len(pages) < declared:
        raise InputError(f"{path} is damaged or cut short: it has {len(pages)} of its {declared} pages")
    alike: dict[tuple[Any, ...], list[Any]] = {}
    for page in pages:
        alike.setdefault((*page.shape, page.dtype), []).append(page)
    if len(alike) > 1:
        yield from ((f"pages_{r}x{c}_{dtype}", _paged(some)) for (r, c, dtype), some in alike.items())
    elif len(described := [each for each in file.series if not each.keyframe.is_reduced]) == 1:
        yield from _with_parts("pages", _paged(pages), described[0].shape[:-2])
    else:
        yield "pages", _paged(pages)
        if file.is_shaped and len(described) < len(pages):  # stacks that were written one after another
            yield from ((f"series{n}", _paged(list(each))) for n, each in enumerate(described, 1))


def _shaped_count(file: Any, page: Any) -> int:
    """tifffile notes the shape of the array that it wrote."""
    return prod(file.shaped_metadata[0]["shape"]) // page.size if file.is_shaped else 1


def _paged(pages: Sequence[Any]) -> Pages:
    return Pages((len(pages), *pages[0].shape), pages[0].dtype, lambda n: pages[n].asarray(maxworkers=1))


def _with_parts(name: str, whole: Array, sizes: Sequence[int]) -> Iterator[tuple[str, Array]]:
    """A hyperstack may interleave cameras, so each run along its longest axis is a choice too."""
    yield name, whole
    sizes = [size for size in sizes if size > 1]
    if len(sizes) > 1 and prod(sizes) == whole.shape[0]:
        runs = np.moveaxis(np.arange(prod(sizes)).reshape(sizes), int(np.argmax(sizes)), -1)
        for number, run in enumerate(runs.reshape(-1, max(sizes)).tolist(), 1):
            yield f"channel{number}", _some(whole, run)


def _some(whole: Array, numbers: list[int]) -> Pages:
    return Pages((len(numbers), *whole.shape[1:]), whole.dtype, lambda n: whole[numbers[n], :, :])


def _planes(file: Any, path: Path) -> np.ndarray:
    """tifffile stores an array of three or four frames as the colours of one page."""
    page = file.pages[0]
    if not (file.is_shaped and len(file.pages) == 1 and page.axes.endswith("YX")):
        raise InputError(f"{path} holds colour pictures; frames must be the camera's counts, one to a pixel")
    return page.asarray()
