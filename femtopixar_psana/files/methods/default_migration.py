"""Default models of formats 1 and 2 in today's terms.

Their pulses are Gaussians plus a Gaussian process, and their slots have no imprint: its mean is in the mean
bunch, and its jitter in the covariance. The numbers here are those that the formats implied.
"""

from __future__ import annotations

import numpy as np

from ..schema import Values

LENGTHS = np.array([1.0, 0.4, 0.15, 1e-3])  # of the process, in pulse widths
ENVELOPE, PEDESTAL_SHARE = 1.6, 0.3
TAPS = np.arange(-4, 4.1, 0.5)
COMPONENTS = 16  # kept of the process in each of its three parts


def migrate(values: Values, version: int) -> Values:
    inpainter, prior, limits = values["inpainter"], values["prior"], values["limits"]
    if version == 1:  # it has the roughness of the current itself, not of the flow whose slope the current is
        prior = prior | {
            "shear_range_fs_per_mev": prior["current_per_gw"] * float(np.exp(prior["log_sigma"].mean())),
            "heat_shares": np.ones_like(prior["time_fs"]),
            "heat_bend": 0.0,
        }
    time_fs = inpainter["template"]["time_fs"]
    return values | {
        "mean_bunch": inpainter["template"],
        "summary_range": limits["usual"],
        "reference": {"mean": np.zeros((3, len(time_fs))), "precision": inpainter["precision"]},
        "network": inpainter | {"weights": inpainter["network"]["weights"]},
        "prior": prior | _profiles(prior, time_fs - time_fs[len(time_fs) // 2]),
        "uncertainty": {"zero_covariance": 0 * prior["time_covariance"], "error_scale": 1.0},
        "limits": limits | {"noise_level": limits["band_sigmas"]},
    }


def _profiles(prior: Values, lag_fs: np.ndarray) -> Values:
    step_fs, sigma_fs = lag_fs[1] - lag_fs[0], float(np.exp(prior["log_sigma"].mean()))
    responses, modes = zip(*(_pulse(prior, number, lag_fs) for number in range(len(prior["time_fs"]))))
    response = np.array(responses)
    taps = _bell((lag_fs[:, None] - sigma_fs * TAPS) / max(0.35 * sigma_fs, 0.6 * step_fs))
    taps /= taps.sum(0)
    return {
        "imprint": 0 * response,
        "imprint_modes": 0 * response[:, None],
        "response": response,
        "reshaping": 0 * response,
        "scale_covariance": 0 * prior["time_covariance"],
        "s2_exponent": prior["heat_bend"],
        "response_modes": np.array(modes),
        "slot_fs": prior["time_fs"],
        "slot_covariance": prior["time_covariance"],
        "current_weights": (taps - taps.mean(1, keepdims=True)) @ prior["signature"],
    }


def _pulse(prior: Values, number: int, lag_fs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The response (3, bins) and its modes (modes, 3, bins)."""
    step_fs, sigma_fs = lag_fs[1] - lag_fs[0], np.exp(prior["log_sigma"][number])
    x, s2_scale = lag_fs / sigma_fs, prior["heat_per_gw"] * prior["heat_shares"][number]

    def unit(width: float) -> np.ndarray:
        return _bell(x / width) / (np.sqrt(2 * np.pi) * width * sigma_fs)

    def added(part: int, power_gw: np.ndarray) -> np.ndarray:
        """By a flow of charge, by the power itself, or by a departure from equation S2."""
        slope, none = np.gradient(power_gw, step_fs, axis=-1), 0 * power_gw
        channels = (
            (prior["shear_range_fs_per_mev"] * slope, none, none),
            (prior["shear_fs_per_mev"] * slope, power_gw, s2_scale * power_gw),
            (none, none, s2_scale * power_gw),
        )
        return np.stack(channels[part], axis=-2)

    response, pedestal = added(1, unit(1)), 0 if prior["learned"] else PEDESTAL_SHARE
    envelope = (1 - pedestal) * unit(ENVELOPE) + pedestal * unit(2 * ENVELOPE)
    modes = [
        added(
            1, unit(1) * np.array([x * step_fs / sigma_fs, (x * x - 1) * prior["log_sigma_scatter"][number]])
        ),
        added(2, unit(1)[None] * prior["heat_scatter"]),
    ]
    for part, sizes in enumerate(prior["roughness"]):
        process = _bell((x[:, None] - x)[..., None] / LENGTHS) @ sizes**2 * np.outer(envelope, envelope)
        variances, vectors = np.linalg.eigh(process)
        modes.append(added(part, (vectors * np.sqrt(variances.clip(0))).T[-COMPONENTS:]))
    each = np.concatenate(modes)
    return response, each - response * each[:, 1].sum(1)[:, None, None] * step_fs


def _bell(x: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * np.minimum(x * x, 120))
