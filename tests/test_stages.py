"""Each fast stage against a plain way of doing the same."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from femtopixar_psana.core.status import Status
from femtopixar_psana.core.tensors import moved, select
from femtopixar_psana.methods.common.curves import unit_pulse
from femtopixar_psana.methods.common.masks import mask_bins
from femtopixar_psana.methods.common.sample import collect, moments_of
from femtopixar_psana.methods.default.estimator import Estimator
from femtopixar_psana.methods.default.fit import PulseFit
from femtopixar_psana.methods.default.linear import Filler, FillTable
from femtopixar_psana.methods.default.prior import ENVELOPE_SIGMAS
from femtopixar_psana.methods.default.readout import read_out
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
    precision, bins = model.inpainter.precision, len(model.time_fs)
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
        deviations = inpainter.template.deviations(variant)
        inpainting = inpainter.prepare(deviations, masked)
        reference = inpainting.linear + inpainter.correction(inpainting).detach()
        losses_uj.append((deviations - reference)[:, 1].sum(1))
    return (losses_uj[1] - losses_uj[0]) / (5 * moments[:, 0, 75:85].sum(1))


def test_nothing_under_a_mask_leaks_into_the_reference_on_average(recovered):
    assert abs(recovered.mean() - 1) < 0.002 and recovered.std() < 0.005


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="up to 1% leaks on a single shot")
def test_nothing_under_a_mask_leaks_into_any_shots_reference(recovered):
    assert (recovered - 1).abs().max() < 0.005


def test_the_search_finds_what_a_full_fit_at_every_placement_finds(estimator, deviations):
    search, shots = estimator.search, deviations[:30]
    placement, chosen = search(shots), estimator(shots).fit
    for index in range(len(shots)):
        every = select(placement, torch.full((len(search.times_fs),), index))
        every = replace(
            every,
            index=torch.arange(len(search.times_fs)),
            pulses=replace(every.pulses, time_fs=search.times_fs),
        )
        repeated = shots[index].expand(len(search.times_fs), -1, -1)
        fits = estimator.fit.judged(repeated, search.reweighed(every, repeated).pulses, every.expected)
        best = fits.energy_uj[fits.evidence.argmax()]
        assert ((best - chosen.energy_uj[index]).abs() < 2.5 * chosen.energy_err_uj[index]).all()


def test_the_search_places_pulses_between_its_grid_points(estimator):
    prior, template, search = estimator.prior, estimator.template, estimator.search
    true_fs = prior.time_fs + search.grid_step_fs * torch.linspace(0, 1, 7)[:, None]
    power_gw = 40 * unit_pulse(template.time_fs, true_fs, prior.log_sigma.exp()).sum(1)
    found = search(torch.stack([0 * power_gw, power_gw, prior.heat_per_gw * power_gw], dim=1))
    assert (found.pulses.time_fs - true_fs).abs().max() < 0.15 * search.grid_step_fs


def test_a_shot_that_overflows_fails_alone(model, estimator, deviations):
    shots = deviations[:3].clone()
    shots[1, 2, 40] = torch.nan
    status = read_out(estimator, estimator(shots), model.limits)["status"]
    assert status.tolist() == [Status.OK, Status.FIT_FAILED, Status.OK]


def test_a_mask_that_gives_energy_back_is_flagged(model, estimator, deviations):
    found = estimator(deviations)
    strong = found.fit.energy_uj.amin(1) > 25
    for sign, status in ((1, Status.OK), (-1, Status.UNFAMILIAR_BUNCH)):
        shots = (found.leftover + sign * (found.fit.signal - found.fit.excess))[strong]
        assert (read_out(estimator, estimator(shots), model.limits)["status"] == status).all()
    assert strong.sum() > 10


def test_the_fit_equals_dense_generalised_least_squares(model, estimator, deviations):
    prior, template, precision = model.prior, estimator.template, model.inpainter.precision
    time_fs, shot, fitter = template.time_fs, deviations[3:4], PulseFit(prior, precision, estimator.template)
    placement = estimator.search(shot)
    start = placement.pulses
    bins = mask_bins(start.time_fs, time_fs, prior.mask_bins)
    fit = fitter._posterior(fitter._solved(shot, start, placement.expected, steps=1), bins)

    # Every unknown is a column over the three parts, with its prior variance and its energy per pulse.
    columns, energies, blocks = [], [], []

    def add(pulse, parts, counts=True):
        columns.append(torch.cat([torch.zeros_like(time_fs) + part for part in parts]))
        energies.append(counts * columns[-1].view(3, -1)[1].sum() * template.step_fs * torch.eye(2)[pulse])

    sigma_fs, size_uj = prior.log_sigma.exp(), torch.hypot(start.loss_uj[0], fitter.noise_uj)
    shape = unit_pulse(time_fs, start.time_fs[0], sigma_fs)
    x = (time_fs - start.time_fs.T) / sigma_fs[:, None]
    loss_uj, extra_uj = start.loss_uj[0], (start.heat_uj - start.loss_uj)[0]
    for slope in (shape * x / sigma_fs[:, None], shape * (x * x - 1)):
        for p in range(2):
            add(p, (0, loss_uj[p] * slope[p], extra_uj[p] * slope[p]), counts=False)
    blocks += [placement.expected.covariance[0], torch.diag(prior.log_sigma_scatter**2)]
    for p in range(2):
        add(p, (0, shape[p], 0))
        add(p, (0, 0, size_uj[p] * shape[p]))
        blocks.append(torch.diag(torch.tensor([1e8, prior.heat_scatter**2])))
        envelope = size_uj[p] * unit_pulse(time_fs, start.time_fs[0, p], ENVELOPE_SIGMAS * sigma_fs[p])
        own = mask_bins(start.time_fs[:, p : p + 1], time_fs, prior.mask_bins)[0].sort().values
        for part in range(3):
            for bump in torch.diag(envelope)[own]:
                add(p, [bump * (part == each) for each in range(3)])
        blocks += list(prior.roughness_covariance(time_fs[own]))
    parts, energies = torch.stack(columns, dim=1), torch.stack(energies, dim=1).double()
    design, information = prior.mixing(template) @ parts, torch.linalg.inv(torch.block_diag(*blocks))
    expected = torch.zeros(len(columns), dtype=torch.float64)
    expected[:2] = (placement.expected.time_fs - start.time_fs)[0]
    covariance = torch.linalg.inv(design.T @ precision @ design + information)
    solution = covariance @ (design.T @ precision @ shot.flatten() + information @ expected)
    power = parts.view(3, len(time_fs), -1)[1, bins[0]]

    assert fit.energy_uj[0] == pytest.approx(energies @ solution, abs=0.01)
    assert fit.energy_covariance[0].numpy() == pytest.approx(energies @ covariance @ energies.T, abs=0.01)
    assert fit.power_err_gw[0] == pytest.approx((power @ covariance @ power.T).diagonal().sqrt(), abs=1e-3)


def test_every_tensor_follows_the_device(model, estimator, deviations):
    """The meta device holds no values, so this also shows that no step waits for one."""
    meta = torch.device("meta")
    for learned in (True, False):
        placed = moved(Estimator(model.inpainter, replace(model.prior, learned=learned)), meta)
        columns = read_out(placed, placed(deviations.to(meta)), moved(model.limits, meta))
        assert {values.device for values in columns.values()} == {meta}
    assert next(model.inpainter.network.parameters()).device.type == "cpu"


def test_the_ranks_of_a_node_take_its_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    assert [choose_device("auto", rank).index for rank in range(6)] == [0, 1, 2, 3, 0, 1]
    assert choose_device("cpu", 1).type == "cpu"
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert choose_device("auto", 1).type == "cpu"
    with pytest.raises(ValueError, match="no GPU"):
        choose_device("cuda", 0)
