"""Tests a model of any method on held-out lasing-off shots: as they are, and with known pulses injected.

The findings go into `info["evidence"]`. Its `null` and `injection` each list figures under `pulses`, and
say under `missing` why there are none for some pulse.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ...core.residuals import histogram, slope_through_zero, summarise
from ...core.sampling import subsample
from ...core.tensors import one_thread
from ..common.duration import duration_fs
from ..common.injection import as_shot, lased
from ..common.interface import Model
from ..common.known_pulses import KnownPulses, Measured, measured_by, short_pulses, whole_bunch
from ..common.plain_readout import PlainModel
from ..common.sample import Reduced
from ..common.twins import TwinModel
from .model import FastModel
from .readout import MOST_GAIN
from .whole_bunch.model import WholeBunchModel
from .whole_bunch.training import CPU

FEWEST_SHOTS = 20
MOST_HELD_OUT, MOST_LASING, INJECTED_SHOTS = 256, 320, 320  # together, about a second
MOST_POINTS = 100  # of each pulse, which are kept to be drawn
CLEAR_SIGMAS = 5.0  # of a pulse whose time and duration mean something
DIGITS = 4

TOO_FEW = f"fewer than {FEWEST_SHOTS} lasing-off shots were held out; train on {10 * FEWEST_SHOTS} or more"
NO_LASING_OFF = "the model learned its bunch from lasing shots, so it has no lasing-off shots of that bunch"
MOVED = "the pulses have moved since the lasing-off run, so its shots no longer show this beam"
RETARGETED = "an earlier release retargeted the model, and the pulses may have moved since its lasing-off run"
TOO_SLOW = "the paper's network takes too long for each shot"
FLAGGED = "the model flags most of the shots"
NO_LASING = "the model has seen no lasing, which alone shows how much spread goes with a loss"
DIVIDED = "the model divides the light of a whole bunch into pulses, which have no known energy"
BY_MONITOR = "the model scales each shot to the gas monitor"

Evidence = dict[str, dict[str, Any]]
Tested = TypeVar("Tested", bound=Model)


def with_evidence(
    model: Tested, off: Sequence[Sequence[Reduced]], lasing: Sequence[Sequence[Reduced]]
) -> Tested:
    """Both list the shots of each bunch, or nothing. The lasing-off ones begin with those held out."""
    parts = model.parts if isinstance(model, TwinModel) else [model]
    delays_fs = [fmean(shot.slices.delay_fs for shot in shots) for shots in lasing or off] or [0.0]
    with one_thread():  # so that the figures are the same in every process
        found = [
            _of_bunch(parts[n], off[n] if off else [], lasing[n] if lasing else [])
            for n in np.argsort(delays_fs).tolist()  # as a result has them
        ]
    return _holding(model, found)


def with_new_evidence(adapted: Model, earlier: Model, moments: Tensor, places: Tensor) -> Model:
    """For a model that was adapted to these shots. The lasing-off shots that it carries serve again."""
    if isinstance(adapted, FastModel) and isinstance(earlier, FastModel):
        if adapted.zero_from_gas_monitor:
            return with_evidence(adapted, [], [])
        if "adapted" in earlier.info:
            before = earlier.info.get("evidence", _missing(RETARGETED))["null"]
            if "missing" in before:
                return _holding(adapted, [_missing(before["missing"])])
        if _has_moved(adapted, earlier):
            return _holding(adapted, [_missing(MOVED)])
    parts = adapted.parts if isinstance(adapted, TwinModel) else [adapted]
    moments, places = moments.reshape(len(moments), len(parts), 3, -1), places.reshape(len(places), -1, 3)
    off, lasing = [], []
    for n, part in enumerate(parts):
        assert isinstance(part, (FastModel, WholeBunchModel))
        held = part.template.moments(part.held_out.double()).numpy()
        off.append([as_shot(each, part.time_fs, np.full(3, np.nan)) for each in held])
        read = (subsample(each[:, n], MOST_LASING).numpy() for each in (moments, places))
        lasing.append([as_shot(each, part.time_fs, place) for each, place in zip(*read)])
    return with_evidence(adapted, off, lasing)


def _has_moved(adapted: FastModel, earlier: FastModel) -> bool:
    """Whether the model now expects the slots' imprints elsewhere than its lasing-off shots have them."""
    if not earlier.prior.learned:
        return False
    if adapted.pulses != earlier.pulses:
        return True
    jitter_fs = earlier.prior.slot_covariance.diagonal().sqrt().clamp(min=earlier.template.step_fs)
    return bool(((adapted.prior.slot_fs - earlier.prior.slot_fs).abs() > jitter_fs).any())


def _holding(model: Tested, bunches: Sequence[Evidence]) -> Tested:
    evidence = {}
    for test in ("null", "injection"):
        pulses = [
            {"name": f"pulse {earlier + p}", **pulse}
            for earlier, bunch in enumerate(bunches)
            for p, pulse in enumerate(bunch[test].get("pulses", ()), 1)
        ]
        evidence[test] = {name: value for bunch in bunches for name, value in bunch[test].items()}
        evidence[test]["pulses"] = pulses
    return replace(model, info=model.info | {"evidence": _rounded(evidence)})


def _missing(why: str) -> Evidence:
    return {"null": {"missing": why}, "injection": {"missing": why}}


def _of_bunch(model: Model, off: Sequence[Reduced], lasing: Sequence[Reduced]) -> Evidence:
    if model.needs_squares:
        return _missing(TOO_SLOW)
    held = off[: min(model.info["validation_shots"], MOST_HELD_OUT)]
    if len(held) < FEWEST_SHOTS:
        return _missing(TOO_FEW if off else NO_LASING_OFF)
    if getattr(model, "scale_to_gem", False):
        return _missing(BY_MONITOR)
    worker = _without_drift(model).worker(CPU)
    null = measured_by(worker, held)
    if _mostly_flagged(null):
        return _missing(FLAGGED)
    guide = _guide(model)
    evidence = {"null": _null(null) | {"set_error_bars": isinstance(guide, WholeBunchModel)}}
    if not lasing or guide.awaits_lasing:
        return evidence | {"injection": {"missing": NO_LASING}}
    if guide.pulses != model.pulses:
        return evidence | {"injection": {"missing": DIVIDED}}

    run = measured_by(guide.worker(CPU), subsample(list(lasing), MOST_LASING))
    if _mostly_flagged(run):
        return evidence | {"injection": {"missing": FLAGGED}}
    rows = np.resize(null.usable, INJECTED_SHOTS)
    hosts = (null if guide is model else measured_by(_without_drift(guide).worker(CPU), held))[rows]
    known, shear = _known_pulses(guide, run[run.usable], hosts)
    shots = [
        lased(held[row], model.time_fs, loss_mev.sum(0), added_mev2, shear)
        for row, loss_mev, added_mev2 in zip(rows, known.loss_mev, known.added_mev2)
    ]
    found = measured_by(worker, shots)
    if _mostly_flagged(found):
        return evidence | {"injection": {"missing": FLAGGED}}
    recovery = _recovery(found, known.loss_mev * hosts.current_ka[:, None], known.scale_err, rows, model)
    return evidence | {"injection": recovery | {"mean_is_given": isinstance(guide, WholeBunchModel)}}


def _guide(model: Model) -> FastModel | WholeBunchModel:
    """The model of the default method that finds the slots, and the reference of the lasing run."""
    guide = model.check if isinstance(model, PlainModel) else model
    assert isinstance(guide, (FastModel, WholeBunchModel))
    return guide


def _without_drift(model: Model) -> Model:
    """Lasing-off shots lack the drift that came between their run and the lasing one."""
    if isinstance(model, PlainModel):
        return replace(model, check=_without_drift(_guide(model)))
    if isinstance(model, WholeBunchModel):
        return replace(model, law=replace(model.law, drift_gw=0 * model.law.drift_gw))
    return model


def _mostly_flagged(shots: Measured) -> bool:
    return 2 * len(shots.usable) < max(len(shots), FEWEST_SHOTS)


def _known_pulses(
    guide: FastModel | WholeBunchModel, run: Measured, hosts: Measured
) -> tuple[KnownPulses, float]:
    """And the shear, in fs/MeV."""
    rng, time_fs = np.random.default_rng(0), guide.time_fs
    if isinstance(guide, WholeBunchModel):
        return whole_bunch(run, hosts, time_fs, guide.info["mean_energy_uj"], rng), 0.0
    shear = float(guide.prior.shear_fs_per_mev.mean())
    hidden = 1 + shear * np.gradient(guide.template.energy_mev.numpy(), time_fs)
    return short_pulses(run, hosts, time_fs, hidden.clip(1 / MOST_GAIN, MOST_GAIN), rng), shear


def _null(null: Measured) -> dict[str, Any]:
    kept = null[null.usable]
    pulses = [
        {"energy_uj": summarise(energy_uj, error_uj)._asdict(), "histogram": histogram(energy_uj / error_uj)}
        for energy_uj, error_uj in zip(kept.pulse_energy_uj.T, kept.pulse_energy_err_uj.T)
    ]
    return {"pulses": [pulse | {"tried": len(null), "kept": len(kept)} for pulse in pulses]}


def _recovery(
    found: Measured, power_gw: np.ndarray, scale_err: np.ndarray, host: np.ndarray, model: Model
) -> dict[str, Any]:
    """`power_gw` (shots, pulses, bins) was injected into the lasing-off shots `host` (shots)."""
    tried, power_gw, host, found = len(found), power_gw[found.usable], host[found.usable], found[found.usable]
    pulses = []
    for pulse, own_gw in enumerate(power_gw.swapaxes(0, 1)):
        known_uj = own_gw.sum(1) * model.template.step_fs
        energy_uj, error_uj = found.pulse_energy_uj[:, pulse], found.pulse_energy_err_uj[:, pulse]
        residuals = summarise(energy_uj - known_uj, error_uj, host)
        mean_err_uj = np.hypot(residuals.mean_err, scale_err[pulse] * known_uj.mean())
        slope, slope_err = slope_through_zero(known_uj, energy_uj, host)
        figures = {
            "tried": tried,
            "kept": len(found),
            "energy_uj": residuals._replace(mean_err=mean_err_uj)._asdict(),
            "slope": slope,
            "slope_err": np.hypot(slope_err, scale_err[pulse]),
            "range_uj": [known_uj.min(), known_uj.max()],
            "rms_uj": np.sqrt(np.mean(known_uj**2)),
            "points_uj": [subsample(each, MOST_POINTS) for each in (known_uj, energy_uj)],
        }
        clear = known_uj > CLEAR_SIGMAS * error_uj
        if clear.sum() >= FEWEST_SHOTS:
            figures |= _timing(found[clear], pulse, own_gw[clear], host[clear], model)
        pulses.append(figures)
    return {"pulses": pulses}


def _timing(
    found: Measured, pulse: int, power_gw: np.ndarray, host: np.ndarray, model: Model
) -> dict[str, Any]:
    """The duration of several pulses is mostly their delay, which their times show."""
    late_fs = found.pulse_time_fs[:, pulse] - power_gw @ model.time_fs / power_gw.sum(1)
    timing = {"time_fs": summarise(late_fs, found.pulse_time_err_fs[:, pulse], host)._asdict()}
    if model.pulses == 1:
        longer_fs = (
            found.duration_fs - duration_fs(torch.from_numpy(power_gw), model.template.time_fs).numpy()
        )
        timing["duration_fs"] = summarise(longer_fs, found.duration_err_fs, host)._asdict()
    return timing


def _rounded(value: Any) -> Any:
    """As JSON holds it, and short."""
    if isinstance(value, dict):
        return {name: _rounded(each) for name, each in value.items()}
    if isinstance(value, (list, np.ndarray)):
        return [_rounded(each) for each in value]
    return float(f"{value:.{DIGITS}g}") if isinstance(value, (float, np.floating)) else value
