"""Each fast stage against a plain way of doing the same."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from femtopixar_psana.core.status import Status
from femtopixar_psana.methods.common.masks import mask_bins
from femtopixar_psana.methods.common.sample import collect, moments_of
from femtopixar_psana.methods.default.estimator import Estimator
from femtopixar_psana.methods.default.fit import SLOT_ERROR
from femtopixar_psana.methods.default.linear import Filler, FillTable
from femtopixar_psana.methods.default.modes import slope
from femtopixar_psana.methods.default.posterior import Posterior
from femtopixar_psana.methods.default.prior import on_axis, shifted
from femtopixar_psana.methods.default.readout import read_out
from femtopixar_psana.methods.default.zero_level import fit_monitor_line
from femtopixar_psana.parallel.devices import choose_device


@pytest.fixture(scope="module")
def estimator(model):
    return Estimator(model.inpainter, model.prior)


@pytest.fixture(scope="module")
def moments(model, scored):
    return moments_of(collect(scored[0][:100], model.dark).shots, model.time_fs)


@pytest.fixture(scope="module")
def deviations(estimator, moments):
    return estimator.template.deviations(moments)


def test_masks_are_centred_and_never_overlap():
    time_fs = torch.arange(-20.0, 21)
    apart, close = mask_bins(torch.tensor([[-10.0, 10], [0, 1]]), time_fs, 3).sort().values
    assert time_fs[apart].tolist() == [-11, -10, -9, 9, 10, 11]
    assert time_fs[close].tolist() == [-2, -1, 0, 1, 2, 3]


def test_the_linear_fill_is_the_conditional_mean(model, deviations):
    precision, bins = model.inpainter.reference.precision, len(model.time_fs)
    masked = torch.arange(70, 85)
    hidden = np.isin(np.arange(3 * bins), np.r_[masked + bins, masked + 2 * bins])
    covariance, shot = np.linalg.inv(precision.numpy()), deviations[0].flatten().numpy()
    expected = covariance[hidden][:, ~hidden] @ np.linalg.solve(
        covariance[~hidden][:, ~hidden], shot[~hidden]
    )
    assert Filler(FillTable(precision, slice(60, 99)), masked[None])(deviations[:1]).flatten()[
        hidden
    ].numpy() == pytest.approx(expected, abs=1e-4)


@pytest.fixture(scope="module")
def recovered(model, moments):
    """For each shot, the share that comes back of a loss put under the mask."""
    inpainter, masked = model.inpainter, torch.arange(70, 90).expand(len(moments), -1)
    lasing = moments.clone()
    lasing[:, 1, 75:85] -= 5
    losses_uj = []
    for variant in (moments, lasing):
        deviations = model.template.deviations(variant) - inpainter.reference.mean
        inpainting = inpainter.prepare(deviations, masked)
        reference = inpainting.linear + inpainter.correction(inpainting).detach()
        losses_uj.append((deviations - reference)[:, 1].sum(1))
    return (losses_uj[1] - losses_uj[0]) / (5 * moments[:, 0, 75:85].sum(1))


def test_nothing_under_a_mask_leaks_into_the_reference_on_average(recovered):
    assert abs(recovered.mean() - 1) < 0.002 and recovered.std() < 0.005


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="up to 1% leaks on a single shot")
def test_nothing_under_a_mask_leaks_into_any_shots_reference(recovered):
    assert (recovered - 1).abs().max() < 0.005


def test_the_search_finds_what_a_full_fit_at_every_placement_finds(model, estimator, deviations):
    search, residuals = estimator.search, deviations[:20] - estimator.mean
    found = estimator(deviations[:20])
    errors_uj = read_out(estimator, found, model.uncertainty)["pulse_energy_err_uj"]
    for residual, start_uj, chosen, error_uj in zip(
        residuals, found.fit.energy_uj, found.placement.place, errors_uj
    ):
        count = len(search.places)
        fits = estimator.fit(residual.expand(count, -1, -1), torch.arange(count), start_uj.expand(count, -1))
        white = fits.residual.flatten(1) @ model.inpainter.reference.whitening
        misfit = white.square().sum(1) + fits.coefficients.square().sum((1, 2))
        evidence = search.log_prior - misfit / 2 - fits.root.diagonal(dim1=1, dim2=2).log().sum(1)
        own = (search.places == chosen).all(1)
        apart_uj = fits.energy_uj[evidence.argmax()] - fits.energy_uj[own]
        assert (apart_uj.abs() < 2.5 * error_uj).all()


def test_pulses_are_timed_between_the_bins(model, estimator):
    prior, shares = model.prior, torch.linspace(0, 1, 6, dtype=torch.float64)
    slot = (estimator.template.time_fs - prior.slot_fs[:, None]).abs().argmin(1)
    before, after = (on_axis((40 * prior.response + prior.imprint)[None], slot[None] + n) for n in (0, 1))
    shots = estimator.mean + before.lerp(after, shares[:, None, None, None]).sum(1)
    found_fs = read_out(estimator, estimator(shots), model.uncertainty)["pulse_time_fs"]
    assert ((found_fs - found_fs[0]) / prior.step_fs - shares[:, None]).abs().max() < 0.15


def status_of(model, deviations):
    moments = model.template.moments(deviations)
    moments[:, 0].clamp_(min=0)  # sums of deviations can round to a negative current
    return model.worker(torch.device("cpu")).measure(moments).columns["status"]


def test_a_shot_that_overflows_fails_alone(model, deviations):
    shots = deviations[:3].clone()
    shots[1, 2, 40] = torch.nan
    assert status_of(model, shots).tolist() == [Status.OK, Status.FIT_FAILED, Status.OK]


def test_a_mask_that_gives_energy_back_is_flagged(model, estimator, deviations):
    found = estimator(deviations)
    strong, pulses = found.fit.energy_uj.amin(1) > 25, on_axis(found.pulses, found.slot).sum(1)
    assert strong.sum() > 10
    assert (status_of(model, (found.without_pulses + pulses)[strong]) == Status.OK).all()
    assert (status_of(model, (found.without_pulses - pulses)[strong]) != Status.OK).all()


def test_the_fit_equals_dense_generalised_least_squares(model, estimator, deviations):
    """With the modes added to the covariance, rather than fitted."""
    fitter, residual = estimator.fit, deviations[3:4] - estimator.mean
    placement = estimator.search(residual)
    fit, slot = fitter(residual, placement.index, placement.energy_uj), fitter.bins[placement.place]
    profiles = torch.stack([shifted(own, at[None])[0] for own, at in zip(fitter.profiles, slot[0])])
    profiles = profiles * fit.scales[0, ..., None, None]
    moved = SLOT_ERROR * model.prior.sigma_fs[:, None, None] * slope(model.prior.imprint, model.prior.step_fs)
    profiles[:, 1] += on_axis(moved[None], slot)[0]
    response, modes = (
        profiles[:, 0].flatten(1) / fit.scales[0, :, :1],
        profiles[:, 1:].flatten(0, 1).flatten(1),
    )
    precision = torch.linalg.inv(torch.linalg.inv(model.inpainter.reference.precision) + modes.T @ modes)
    linear = (residual - on_axis(fit.excess + model.prior.imprint, slot).sum(1)).flatten()
    covariance = torch.linalg.inv(response @ precision @ response.T)
    root = fit.inverse_root()[0].unflatten(1, (2, -1))[..., 0] * fit.scales[0, :, 0]
    assert fit.energy_uj[0] == pytest.approx(covariance @ response @ precision @ linear, abs=0.01)
    assert (root.T @ root).numpy() == pytest.approx(covariance.numpy(), abs=0.01)


@pytest.mark.parametrize("gain", [0.3, 1.0, 4.0])
def test_the_gas_monitors_line_finds_each_zero_level_at_any_gain(gain):
    random, zero_uj = np.random.default_rng(0), np.array([9.0, -4.0])
    true_uj = random.gamma(2, 15, (3000, 2))
    read_uj = torch.from_numpy(true_uj + zero_uj + random.normal(0, 3, true_uj.shape))
    posterior = Posterior(None, None, None, read_uj, torch.full_like(read_uj, 9), None, None, None, None)
    line = fit_monitor_line(posterior, torch.from_numpy(gain * (true_uj.sum(1) + random.normal(0, 2, 3000))))
    assert line.zero_uj.numpy() == pytest.approx(zero_uj, abs=0.7)
    assert line.error_scale == pytest.approx(1, abs=0.06)


def test_every_tensor_follows_the_device(model, deviations):
    """The meta device holds no values, so this also shows that no step waits for one."""
    meta = torch.device("meta")
    for learned in (True, False):
        worker = replace(model, prior=replace(model.prior, learned=learned)).worker(meta)
        found = worker.measure(model.template.moments(deviations).to(meta))
        assert {values.device for values in (found.scores, *found.columns.values())} == {meta}
    assert next(model.inpainter.network.parameters()).device.type == "cpu"


def test_the_ranks_of_a_node_take_its_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert [choose_device("auto", rank).index for rank in range(6)] == [0, 1, 2, 3, 0, 1]
    assert choose_device("cpu", 1).type == "cpu"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert choose_device("auto", 1).type == "cpu"
    with pytest.raises(ValueError, match="no GPU"):
        choose_device("cuda", 0)
