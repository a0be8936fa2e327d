"""psana.xtcav on simulated shots, without its classes that use the calibration database."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

import femtopixar_psana as fp
from femtopixar_psana.sources.compat import import_psana, numpy_1_types


class PsanaXtcav:
    def __init__(self, dark: fp.Dark) -> None:
        import_psana()
        with numpy_1_types():
            from psana.xtcav import Constants, Utils
        self._utils, (rows, columns) = Utils, dark.counts.shape
        self._region = Utils.ROIMetrics(
            xN=columns, x0=0, yN=rows, y0=0, x=np.arange(columns), y=np.arange(rows)
        )
        self._dark = SimpleNamespace(image=dark.counts.astype(float), ROI=self._region)
        # The defaults of psana's lasing-off reference.
        self._settings = SimpleNamespace(
            num_bunches=1,
            snr_filter=10,
            roi_expand=1,
            roi_fraction=Constants.ROI_PIXEL_FRACTION,
            island_split_method=Constants.DEFAULT_SPLIT_METHOD,
            island_split_par1=3.0,
            island_split_par2=5.0,
        )

    def profile(self, shot: fp.Shot) -> Any:
        """psana's `ImageProfile`, or None where it rejects the shot."""
        scales = self._utils.GlobalCalibration(
            umperpix=1,
            strstrength=-1 / (0.3 * shot.fs_per_px),
            rfampcalib=1,
            rfphasecalib=90,
            dumpe=1e3,
            dumpdisp=1 / shot.mev_per_px,
        )
        beam = self._utils.ShotToShotParameters(
            dumpecharge=1e-12 * shot.charge_pc,
            xtcavrfamp=1,
            xtcavrfphase=90,
            xrayenergy=1e-6 * shot.gem_uj,
            unixtime=shot.timestamp,
        )
        return self._utils.processImage(
            shot.image, self._settings, self._dark, scales, 4095, self._region, beam
        )[0]

    def reference(self, lasing_off: list[fp.Shot], groups: int = 20) -> Any:
        profiles = list(filter(None, map(self.profile, lasing_off)))
        return self._utils.averageXTCAVProfilesGroups(profiles, groups, "kmeans")[0]

    def total_uj(self, shot: fp.Shot, reference: Any) -> float:
        profile = self.profile(shot)
        return (
            1e6 * self._utils.processLasingSingleShot(profile, reference).lasingenergyperbunchERMS[0]
            if profile
            else np.nan
        )
