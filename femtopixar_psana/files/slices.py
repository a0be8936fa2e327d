"""The time slices that a result keeps, so that it can be analysed again without its frames."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import h5py
import numpy as np

from ..core.status import Status
from ..imaging.sliced_shot import SlicedShot
from ..imaging.slices import Slices

SLICES = "slices"
CHUNK_ROWS, CHUNK_COLUMNS = 1024, 16384
# Each dataset's type, units and meaning. A part is all the light, and then each of twin bunches.
OF_SHOT = {
    "beam_energy_mev": ("<f8", "MeV", "before the undulator; NaN when absent"),
    "fs_per_px": ("<f8", "fs/px", "the width of a column"),
    "pieces": ("<i2", "1", "islands on the frame, however faint"),
    "apart": ("<i2", "1", "those that hold a tenth of the light"),
}
OF_PART = {
    "columns": ("<i4", "1", "rows of sums that each part has; 0 for twins that cannot be told apart"),
    "start_fs": ("<f8", "fs", "of the part's first column, from its centre of charge"),
    "screen_mev": ("<f8", "MeV", "where its centre of charge lies on the sensor"),
    "delay_fs": ("<f8", "fs", "of its centre of charge, from that of all"),
}
ROW = "<i8", "1", "the result's row"
SUMS = "<f4", "pC, pC MeV, pC MeV^2", "for each column in turn, charge times energy to the powers 0, 1, 2"


def packed(shot: SlicedShot) -> bytes:
    """Empty for a shot without slices."""
    if shot.slices is None:
        return b""
    numbers = [shot.beam_energy_mev, shot.slices.fs_per_px, shot.pieces, shot.apart]
    sums = []
    for part in (shot.slices, *shot.islands):
        # Empty columns stay: without them times round otherwise, and a fit to mere noise amplifies that.
        numbers += part.sums.shape[1], part.start_fs, part.screen_mev, part.delay_fs
        sums.append(part.sums.astype("<f4", copy=False).tobytes("F"))
    numbers += [0] * len(OF_PART) * (_parts(shot.bunches) - len(sums))
    return b"".join([struct.pack(f"<{len(numbers)}d", *numbers), *sums])


def write_slices(file: h5py.File, blocks: Iterable[Sequence[bytes]], bunches: int) -> None:
    """The blocks hold what is `packed` of each row, in order."""
    group, parts, first_row = file.create_group(SLICES), _parts(bunches), 0
    group.attrs["bunches"] = bunches
    layout = {"row": (ROW, ()), "sums": (SUMS, (3,))}
    layout |= {name: (about, ()) for name, about in OF_SHOT.items()}
    layout |= {name: (about, (parts,)) for name, about in OF_PART.items()}
    datasets = {}
    for name, ((dtype, units, meaning), shape) in layout.items():
        chunks = (CHUNK_COLUMNS if name == "sums" else CHUNK_ROWS, *shape)
        datasets[name] = group.create_dataset(
            name, (0, *shape), dtype, maxshape=(None, *shape), chunks=chunks, fletcher32=True
        )
        datasets[name].attrs.update(units=units, description=meaning)
    head_bytes = 8 * (len(OF_SHOT) + len(OF_PART) * parts)
    for block in blocks:
        rows = [row for row, kept in enumerate(block) if kept]
        heads = np.frombuffer(b"".join(block[row][:head_bytes] for row in rows)).reshape(-1, head_bytes // 8)
        of_parts = heads[:, len(OF_SHOT) :].reshape(-1, parts, len(OF_PART))
        sums = np.frombuffer(b"".join(block[row][head_bytes:] for row in rows), "<f4").reshape(-1, 3)
        values = {"row": np.add(rows, first_row), "sums": sums}
        values |= dict(zip(OF_SHOT, heads.T)) | dict(zip(OF_PART, np.moveaxis(of_parts, 2, 0)))
        for name, dataset in datasets.items() if rows else ():
            dataset.resize((end := len(dataset)) + len(values[name]), axis=0)
            dataset[end:] = values[name]
        first_row += len(block)


class StoredSlices:
    """Those of an open result."""

    def __init__(self, file: h5py.File) -> None:
        self._datasets, self._bunches = dict(file[SLICES]), int(file[SLICES].attrs["bunches"])
        self._rows, self._columns = self._datasets["row"][()], self._datasets["columns"][()]
        self._starts = np.concatenate([[0], self._columns.sum(1, dtype=np.int64).cumsum()])

    def of(self, rows: range) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each of these rows that has slices, with those fields of its `SlicedShot`."""
        first, stop = self._rows.searchsorted([rows.start, rows.stop])
        sums, at = self._datasets["sums"][self._starts[first] : self._starts[stop]], 0
        values = (self._datasets[name][first:stop].tolist() for name in ("row", *OF_SHOT, *OF_PART))
        for row, beam_energy_mev, fs_per_px, pieces, apart, *of_parts in zip(*values):
            parts = []
            for columns, start_fs, screen_mev, delay_fs in zip(*of_parts):
                if columns:
                    parts.append(Slices(sums[at : at + columns].T, start_fs, fs_per_px, screen_mev, delay_fs))
                    at += columns
            yield (
                row,
                {
                    "status": Status.OK if len(parts) == _parts(self._bunches) else Status.BUNCH_COUNT,
                    "beam_energy_mev": beam_energy_mev,
                    "slices": parts[0],
                    "bunches": self._bunches,
                    "islands": tuple(parts[1:]),
                    "pieces": pieces,
                    "apart": apart,
                },
            )


def _parts(bunches: int) -> int:
    return 1 if bunches == 1 else 1 + bunches
