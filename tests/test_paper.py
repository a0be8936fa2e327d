"""The paper's preset against the paper."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import curve_fit
from support import assert_same_rows, command, read_result, shots_of, write_frames
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import femtopixar_psana as fp
from femtopixar_psana.core.job import Job
from femtopixar_psana.methods.common import training_loop as rounds
from femtopixar_psana.methods.common.gaussian_fit import GaussianFit
from femtopixar_psana.methods.common.sample import collect
from femtopixar_psana.methods.common.selection import choose_lasing_off
from femtopixar_psana.methods.default.screening import pulse_scores
from femtopixar_psana.methods.paper import numbers, search, training
from femtopixar_psana.methods.paper.network import ImageUNet
from femtopixar_psana.methods.paper.pictures import Pictures

CPU = torch.device("cpu")
PAPER = fp.TrainSettings(preset="paper", min_shots=20)


@pytest.fixture(scope="module")
def off(dark, off_shots):
    return choose_lasing_off(collect(off_shots[:40], dark, squares=True), None, PAPER, pulse_scores)


@pytest.fixture(scope="module")
def narrow(off, dark):
    """Untrained, but with an output that hangs on all its layers."""
    torch.manual_seed(0)
    model = training.untrained_model(off, replace(PAPER, width=3))
    nn.init.uniform_(model.network.head.weight, 0.05, 0.3)
    for _ in range(30):
        model.network(Pictures.of(off.shots[:1], model.peak, CPU).images)
    model.network.eval().requires_grad_(False)
    return replace(model, dark=dark)


def test_the_square_is_240_pixels_around_the_centre_of_mass_with_its_noise(off, narrow):
    pictures = Pictures.of(off.shots, narrow.peak, CPU)
    light = (pictures.images * pictures.region)[:, 0]
    assert light.shape[1:] == (240, 240)
    for axis in (1, 2):
        assert (light.sum(axis) @ torch.arange(240.0) / light.sum((1, 2)) - 120).abs().max() <= 0.51
    assert light.amax((1, 2)).median() == pytest.approx(1, abs=0.05)
    background = pictures.images[..., :40, :]
    assert abs(background.mean()) < 1e-3 < background.std()


def test_the_network_has_64_to_1024_channels_and_takes_85_gflop():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = ImageUNet(64).eval()
        assert network(torch.zeros(1, 1, 240, 240)).shape == (1, 1, 240, 240)
    assert [block[0].out_channels for block in network.down] == [64, 128, 256, 512, 1024]
    assert counter.get_total_flops() == pytest.approx(85e9, rel=0.01)


def test_training_masks_are_two_of_16_px_in_60_to_180_and_0_to_40_apart():
    torch.manual_seed(0)
    left, right = training.random_masks(numbers.Geometry(), 20_000).T
    assert (numbers.Geometry().mask_px, left.min(), right.max() + 16) == (16, 60, 180)
    assert (right - left - 16).unique().tolist() == list(range(41))


def test_the_loss_is_s3(off, narrow):
    pictures = Pictures.of(off.shots[:3], narrow.peak, CPU)
    block = torch.zeros_like(pictures.images)
    block[..., 100:110, 50:200] = 0.5
    region = torch.zeros_like(pictures.region)
    region[..., 90:130, 50:200] = True
    moved = block.roll(3, dims=2)
    loss = training.loss_s3(moved, replace(pictures, images=block, region=region))
    assert loss == pytest.approx(6 * 150 * 0.25 / 240**2 + 1e-4 * 3, rel=1e-5)


def test_the_optimiser_batch_and_stopping_rule(off, narrow):
    model = training.untrained_model(off, replace(PAPER, width=1))
    plan, seen = training.paper_plan(model, off.shots, off.shots[:2], Job()), []
    model.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    plan.step_loss()
    (group,) = plan.optimiser.param_groups
    assert type(plan.optimiser) is torch.optim.RMSprop
    assert (group["lr"], group["weight_decay"], plan.scheduler) == (1e-4, 1e-8, None)
    assert (plan.patience_rounds, plan.least_gain) == (25, 7.5e-7)
    assert (seen[0][:, 0, :, 60:180] == 0).all(1).sum(1).tolist() == [32] * 32
    assert rounds.idle_rounds([1.0, 0.5, 0.5 - 4e-7, 0.5 - 7e-7], 7.5e-7) == 2
    assert rounds.idle_rounds([1.0, 0.5, 0.5 - 4e-7, 0.5 - 8e-7], 7.5e-7) == 0


@pytest.mark.parametrize(
    ("count", "sizes"),
    [(31_960, [30_000, 1500, 460]), (50_000, [48_040, 1500, 460]), (3196, [3000, 150, 46])],
)
def test_the_split(count, sizes):
    parts = training.split(SimpleNamespace(shots=list(range(count))))
    assert [len(part) for part in parts] == sizes
    assert len(set().union(*parts)) == count


@pytest.mark.parametrize("start", [0, 3, 100, 117, 224])
def test_a_strip_equals_the_whole_pass(narrow, off, start):
    images, columns = Pictures.of(off.shots[:2], narrow.peak, CPU).images, slice(start, start + 16)
    masked = images.clone()
    masked[..., columns] = 0
    whole = narrow.network(masked)[..., columns]
    assert (whole - narrow.network(images)[..., columns]).abs().max() > 1e-3
    assert narrow.network.under_mask(images, narrow.network.encode(images), columns).numpy() == pytest.approx(
        whole.numpy(), abs=1e-5
    )


def test_the_search_equals_a_plain_loop_over_a4s_candidates(narrow, dark, scored):
    pictures = Pictures.of(collect(scored[0][:2], dark, squares=True).shots, narrow.peak, CPU)
    energies = search.Candidates(narrow.network, narrow.geometry, pictures).all()
    starts = search.find_masks(narrow.network, narrow.geometry, pictures)
    for number, shot in enumerate(scored[0][:2]):
        image, region = pictures.images[number, 0].numpy(), pictures.region[number, 0].numpy()
        charge_pc = image * region * shot.charge_pc / (image * region).sum()
        rows_mev = np.arange(240) * shot.mev_per_px
        found, threshold = {}, pictures.threshold[number].item()
        for start, obtained in zip(range(100, 161 - 16 + 1), energies[number].tolist()):
            masked = image.copy()
            masked[:, 62:78] = masked[:, start : start + 16] = 0
            drawn = narrow.network(torch.from_numpy(masked)[None, None])[0, 0].numpy()
            on, either = charge_pc[:, start : start + 16], []
            for rounding in (0, -1e-6, 1e-6):  # a pixel at the threshold may fall on either side
                off = (drawn.clip(0) * (region | (drawn > threshold + rounding)))[:, start : start + 16]
                either.append(on.sum(0) @ (rows_mev @ off / off.sum(0) - rows_mev @ on / on.sum(0)))
            found[start] = either[np.abs(np.subtract(either, obtained)).argmin()]
        best = max(found, key=found.get)
        second = max((start for start in found if abs(start - best) >= 16), key=found.get)
        assert energies[number].tolist() == pytest.approx(list(found.values()), abs=0.05)
        assert starts[number].tolist() == [best, second]


def test_half_precision_leaves_close_calls_to_single(narrow, off, monkeypatch):
    exact = torch.zeros(3, 46, dtype=torch.float64)
    exact[:, 5], exact[:, 30] = 9, 4
    exact[1, 6], exact[2, 31] = 8.98, 3.99
    rounded = exact.clone()
    rounded[1, 6], rounded[2, 31] = 9.02, 4.03
    asked = []
    monkeypatch.setattr(search.Candidates, "all", lambda _: rounded)
    monkeypatch.setattr(
        search.Candidates, "at", lambda _, start, shots: asked.append(start) or exact[shots, start - 100]
    )
    starts = search.find_masks(narrow.network, narrow.geometry, Pictures.of(off.shots[:3], 1, CPU), half=True)
    assert starts.tolist() == [[105, 130]] * 3 and asked == [105, 106, 130, 131]


def test_a_network_that_knows_the_lasing_off_twin_gives_the_true_energies(narrow, dark):
    (on, energy_uj, time_fs), twins = shots_of(4, seed=9, pulse_uj=40), shots_of(4, seed=9, lasing=False)[0]
    for shot, twin, truth_uj, truth_fs in zip(on, twins, energy_uj, time_fs):
        drawn, measured = (
            Pictures.of(collect([each], dark, True).shots, narrow.peak, CPU) for each in (twin, shot)
        )
        # The two squares are centred on different energies; the head of the bunch tells by how many rows.
        heads = [
            each.measured().moments()[0, 1, 65:90].mean() / shot.mev_per_px for each in (measured, drawn)
        ]
        picture = (drawn.images * drawn.region).roll(round(float(heads[0] - heads[1])), dims=2)
        analyzer = fp.Analyzer(narrow, running_test=False)
        analyzer._worker._network = lambda _, picture=picture: picture
        row = analyzer.inspect(shot, truth_fs).row
        assert row["pulse_energy_uj"] == pytest.approx(truth_uj, rel=0.06, abs=2.5)
        assert (row["power_gw"] != 0).sum() in (31, 32, 33)


def test_the_double_gaussian_fit_equals_scipys(model):
    def pair(t, *p):
        return sum(
            a * np.exp(-0.5 * ((t - c) / s) ** 2) / (s * np.sqrt(2 * np.pi)) for a, c, s in (p[:3], p[3:])
        )

    rng, t = np.random.default_rng(0), model.time_fs
    truths = rng.uniform([20, -10, 2.2, 20, 9, 2.2], [60, -6, 4.5, 60, 13, 4.5], (20, 6))
    power = np.array([pair(t, *truth) for truth in truths]) + rng.normal(0, 0.2, (20, len(t)))
    fit = GaussianFit(model.template, 2, 3.0, (-20, 25))
    for start in (torch.tensor([[-8.0, 11.0]]).double().expand(20, 2), None):
        found = fit(torch.from_numpy(power), start)
        ours = torch.stack([found.energy_uj, found.time_fs, found.sigma_fs], dim=2).numpy()
        ours = np.take_along_axis(ours, ours[:, :, 1:2].argsort(1), 1).reshape(20, 6)
        theirs = np.array([curve_fit(pair, t, each, truth)[0] for each, truth in zip(power, truths)])
        assert ours == pytest.approx(theirs, rel=0.02)


@pytest.mark.slow
def test_the_full_width_network_takes_a_step_and_searches_on_the_cpu(off, dark, scored, monkeypatch):
    monkeypatch.setattr(numbers, "BATCH_SHOTS", 1)
    model = replace(training.untrained_model(off, PAPER), dark=dark)
    plan = training.paper_plan(model, off.shots, off.shots[:1], Job())
    plan.step_loss().backward()
    plan.optimiser.step()
    assert model.network.arguments == (64,) and model.network.head.weight.any()
    analyzer = fp.Analyzer(model, running_test=False)
    assert analyzer.batch_shots == 1
    assert np.count_nonzero(analyzer.inspect(scored[0][0]).row["power_err_gw"]) in (31, 32, 33)


def test_it_trains_and_analyses_by_the_same_commands(off_shots, scored, dark, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rounds, "ROUND_STEPS", 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.chdir(tmp_path)
    fp.save_dark(dark, "dark.h5")
    options = "--preset", "paper", "--width", 1, "--max-rounds", 1, "--min-shots", 20, "--device", "cpu"
    command("train", write_frames("off.h5", off_shots[:30]), "--dark", "dark.h5", *options, "-o", "paper.h5")
    assert "On this CPU a round of training takes about" in capsys.readouterr().err
    shots = [*scored[0][:3], shots_of(1, seed=5, fs_per_px=1.2)[0][0]]
    shots[3] = replace(shots[3], timestamp=2**62 + 2**61)
    command("analyze", write_frames("on.h5", shots), "--model", "paper.h5", "--device", "cpu", "-o", "r.h5")
    assert ", and the job about " in capsys.readouterr().err
    model, result = fp.load_model("paper.h5"), read_result("r.h5")
    assert model.info["validation_losses"][1] < model.info["validation_losses"][0]
    assert model.geometry == numbers.Geometry(16, (60, 180), 40, (100, 161), 62)
    assert result["status"][3] == fp.Status.UNFAMILIAR_BUNCH
    assert_same_rows(result, np.concatenate(list(fp.Analyzer(model).batches(shots, 1))))
    assert fp.Analyzer(model).reference(shots[0]).lasing_off.shape == (240, 240)


def test_every_tensor_follows_the_device(narrow, off):
    worker = narrow.worker(torch.device("meta"))
    assert {values.device.type for values in worker(off.shots[:2]).columns.values()} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_what_the_cpu_gives(narrow, scored):
    for shot in scored[0][:20]:
        cpu, gpu = (fp.Analyzer(narrow, device=device).inspect(shot).row for device in ("cpu", "cuda"))
        assert gpu["pulse_s1_energy_uj"] == pytest.approx(cpu["pulse_s1_energy_uj"], abs=0.1)


def test_options_that_do_not_fit_are_refused(off):
    for change, message in (
        ({"pulses": 3}, "from 1 to 2"),
        ({"preset": "fast", "width": 4}, "--width is for a paper model"),
        ({"method": "classical"}, "paper with --method unet"),
        ({"window_fs": (-110.0, 0.0)}, "set --mask-fs and --window-fs"),
    ):
        with pytest.raises(fp.InputError, match=message):
            training.untrained_model(off, replace(PAPER, **change))
