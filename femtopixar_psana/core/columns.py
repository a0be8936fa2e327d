"""The result's columns: one row for each event, in memory and on disk alike."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    name: str
    per: str  # "shot", "pulse", "bin" or "pulse and bin"
    units: str
    meaning: str
    dtype: str = "<f4"


COLUMNS = (
    Column("status", "shot", "1", "0 if the row can be trusted, else a reason", "<i2"),
    Column("step", "shot", "1", "the scan step, from 0", "<i4"),
    Column("power_gw", "bin", "GW", "best estimate of the X-ray power; 0 outside the masks"),
    Column("power_err_gw", "bin", "GW", "1 sigma of power_gw"),
    Column("s1_power_gw", "bin", "GW", "equation S1 against the lasing-off reference, unsmoothed"),
    Column("pulse_energy_uj", "pulse", "uJ", "energy of each pulse, in order of time"),
    Column("pulse_energy_err_uj", "pulse", "uJ", "1 sigma of pulse_energy_uj"),
    Column("pulse_s1_energy_uj", "pulse", "uJ", "s1_power_gw summed over each pulse's mask"),
    Column("pulse_time_fs", "pulse", "fs", "time from the bunch's centre of charge"),
    Column("pulse_fwhm_fs", "pulse", "fs", "full width at half maximum, instrument resolution included"),
    Column("pulse_time_err_fs", "pulse", "fs", "1 sigma of pulse_time_fs"),
    Column("pulse_fwhm_err_fs", "pulse", "fs", "1 sigma of pulse_fwhm_fs"),
    Column("delay_fs", "shot", "fs", "second pulse's time minus the first's"),
    Column("delay_err_fs", "shot", "fs", "1 sigma of delay_fs"),
    Column("pulse_ratio", "shot", "1", "second pulse's energy over the first's"),
    Column("pulse_ratio_err", "shot", "1", "1 sigma of pulse_ratio, to first order"),
    Column("asymmetry", "shot", "1", "(second - first) / (second + first), of energies clipped at 0"),
    Column("asymmetry_err", "shot", "1", "1 sigma of asymmetry"),
    Column(
        "duration_fs", "shot", "fs", "from 10% to 90% of the shot's energy, instrument resolution included"
    ),
    Column("duration_err_fs", "shot", "fs", "1 sigma of duration_fs"),
    Column("total_energy_uj", "shot", "uJ", "sum of the pulse energies"),
    Column("total_energy_err_uj", "shot", "uJ", "1 sigma of total_energy_uj"),
    Column("pulse_count", "shot", "1", "pulses that stand above the noise; -1 if status is not 0", "<i2"),
    Column("gem_uj", "shot", "uJ", "the gas monitor; NaN when absent"),
    Column("charge_pc", "shot", "pC", "bunch charge"),
    Column("fs_per_px", "shot", "fs/px", "time calibration of this shot, along rising column"),
    Column("mev_per_px", "shot", "MeV/px", "energy calibration of this shot, along rising row"),
    Column("frame_checksum", "shot", "1", "tells one frame from another; -1 without a frame", "<i4"),
)
TWIN_COLUMNS = (
    Column("bunch_power_gw", "pulse and bin", "GW", "each bunch's part of power_gw, in the pulses' order"),
    Column("bunch_duration_fs", "pulse", "fs", "duration_fs of each bunch's light"),
    Column("bunch_duration_err_fs", "pulse", "fs", "1 sigma of bunch_duration_fs"),
    Column("bunch_time_fs", "pulse", "fs", "each bunch's centre of charge, from that of all"),
    Column("bunch_energy_mev", "pulse", "MeV", "each bunch's mean energy after lasing, from that of all"),
    Column("bunch_charge_pc", "pulse", "pC", "each bunch's charge"),
)
IDENTITY = ("timestamp", "serial", "fiducials")
FROM_SHOT = (*IDENTITY, "step", "gem_uj", "charge_pc", "fs_per_px", "mev_per_px", "frame_checksum")


def row_dtype(pulses: int, bins: int, bunches: int = 1) -> np.dtype:
    shapes = {"shot": (), "pulse": (pulses,), "bin": (bins,), "pulse and bin": (pulses, bins)}
    columns = COLUMNS + TWIN_COLUMNS * (bunches > 1)
    return np.dtype(
        [*((name, "<i8") for name in IDENTITY), *((c.name, c.dtype, shapes[c.per]) for c in columns)]
    )


def columns_of(dtype: np.dtype) -> tuple[Column, ...]:
    return COLUMNS + TWIN_COLUMNS * (TWIN_COLUMNS[0].name in (dtype.names or ()))


def blank_rows(count: int, dtype: np.dtype) -> np.ndarray:
    rows = np.zeros(count, dtype)
    for column in columns_of(dtype):
        rows[column.name] = np.nan if np.dtype(column.dtype).kind == "f" else -1
    return rows
