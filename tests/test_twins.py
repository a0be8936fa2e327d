"""Twin bunches."""

from dataclasses import replace

import numpy as np
import pytest
from support import command, errors_of, fired, rms, write_frames
from xtc import recorded, written

import femtopixar_psana as fp
from femtopixar_psana.imaging.bunch import find_bunch
from femtopixar_psana.imaging.islands import count_islands
from femtopixar_psana.imaging.slices import slice_islands
from femtopixar_psana.parallel.world import World
from femtopixar_psana.simulation.beam import PROFILE_FS
from femtopixar_psana.sources.opening import open_source
from femtopixar_psana.sources.source import Request


def assert_measured(rows, truths, most_uj=25):
    error = errors_of(rows, np.array([truth.energy_uj for truth in truths]))
    sigmas = np.abs(error) / rows["pulse_energy_err_uj"][rows["status"] == 0]
    assert rms(error) < most_uj and np.mean(sigmas < 1) > 0.55 and np.mean(sigmas > 3) < 0.02


def test_each_bunch_is_a_pulse_with_its_own_profile(twin):
    model, good = twin.model, twin.rows["status"] == 0
    assert (model.info["mode"], model.bunches, model.pulses) == ("twin bunches", 2, 2)
    assert_measured(twin.rows, twin.truths)
    rows, truths = twin.rows[good], [truth for truth, kept in zip(twin.truths, good) if kept]
    assert rms(rows["delay_fs"] - [np.ptp(truth.time_fs) for truth in truths]) < 0.8
    assert rms(rows["duration_fs"] - [truth.duration_fs for truth in truths]) < 1.3
    power_gw = np.array([np.interp(model.time_fs, PROFILE_FS, truth.power_gw) for truth in truths])
    assert rms(rows["power_gw"] - power_gw) < 0.04 * power_gw.max(1).mean()
    assert rows["bunch_power_gw"].sum(1) == pytest.approx(rows["power_gw"], abs=1e-3)
    assert rows["bunch_power_gw"].sum(2) * model.template.step_fs == pytest.approx(
        rows["pulse_energy_uj"], abs=0.5
    )
    assert rows["bunch_charge_pc"].mean(0) == pytest.approx([125, 125], abs=1.5)
    assert np.diff(rows["bunch_energy_mev"]).mean() == pytest.approx(70.7, abs=0.5)


@pytest.mark.parametrize(
    "places", [(22.0, 70.0), (22.0, -70.0), (0.0, 70.0), (85.0, 0.0), (8.0, -38.0)], ids=str
)
@pytest.mark.parametrize("signs", [(1, 1), (-1, -1)])
def test_islands_are_found_wherever_they_lie(dark, places, signs):
    shots, _ = fired("twin", 6, 1, twin=(*places, 1.0), fs_per_px=1.0 * signs[0], mev_per_px=0.7 * signs[1])
    for shot in shots:
        first, second = slice_islands(find_bunch(shot, dark), 2)
        apart = np.array([second.delay_fs - first.delay_fs, second.screen_mev - first.screen_mev])
        assert apart * np.sign(apart @ places) == pytest.approx(places, abs=6)
        assert first.sums[0].sum() == pytest.approx(shot.charge_pc / 2, rel=0.01)


def test_one_bunch_is_one_island_however_it_lases(dark, taper, scored):
    for shot in (*taper.shots[:20], *scored[0][:20]):
        assert count_islands(find_bunch(shot, dark).signal) == 1


@pytest.mark.parametrize("places", [(-25.0, 70.0, 0.7), (22.0, 70.0, 0.0)], ids=["swapped", "one is dark"])
def test_another_delay_or_a_dark_bunch_is_no_misfit(twin, places):
    shots, truths = fired("twin", 120, 9, twin=places)
    assert_measured(fp.analyze(shots, twin.model, frozen=True), truths)


def test_another_number_of_bunches_is_flagged(twin, taper):
    merged, _ = fired("twin", 10, 9, twin=(4.0, 10.0, 1.0))
    for shots, model in (
        (taper.shots[:10], twin.model),
        (merged, twin.model),
        (twin.shots[:10], taper.model),
    ):
        assert (fp.analyze(shots, model)["status"] == fp.Status.BUNCH_COUNT).all()


def test_the_count_can_be_given(twin, dark):
    settings = fp.TrainSettings(bunches=1, method="classical")
    assert fp.train(twin.off, dark, settings=settings).bunches == 1
    with pytest.raises(fp.InputError, match="no lasing-off frame shows 3 bunches"):
        fp.train(twin.off[:20], dark, settings=fp.TrainSettings(bunches=3))
    with pytest.raises(fp.InputError, match="show 2 bunches"):
        fp.train(twin.off[:20], dark, settings=fp.TrainSettings(preset="paper"))


@pytest.mark.slow
def test_without_a_beam_energy_the_bunches_share_the_gas_monitor(twin, dark):
    off, lasing, shots = (
        [replace(s, beam_energy_mev=np.nan) for s in run] for run in (twin.off, twin.lasing, twin.shots)
    )
    model = fp.train(off, dark, lasing, fp.TrainSettings(max_rounds=0))
    assert [bunch["zero_level"] for bunch in model.info["bunches"]] == ["gas monitor's mean"] * 2
    assert_measured(fp.analyze(shots, model), twin.truths)


@pytest.mark.slow
def test_the_classical_method_takes_them_one_by_one(twin, dark, tmp_path):
    fp.save_model(
        fp.train(twin.off, dark, twin.lasing, fp.TrainSettings(method="classical")), tmp_path / "m.h5"
    )
    assert_measured(fp.analyze(twin.shots, fp.load_model(tmp_path / "m.h5")), twin.truths, most_uj=50)


@pytest.mark.slow
def test_the_commands_adapt_store_and_draw_them(twin, tmp_path, capsys):
    shots, truths = fired("twin", 200, 9, heating_mev=12.0)
    source, model, output = write_frames(tmp_path / "on.h5", shots), tmp_path / "m.h5", tmp_path / "r.h5"
    fp.save_model(twin.model, model)
    command("analyze", source, "--model", model, "-o", output)
    result = fp.load(output)
    assert_measured(result, truths)
    assert result.segments[0]["zero_level"] == ["beam energy"] * 2
    assert (
        result["bunch_power_gw"].shape == (200, 2, len(result.time_fs))
        and result.units["bunch_power_gw"] == "GW"
    )
    command("show", output, "--index", 0, "-o", tmp_path / "shot.png")
    command("check", source, "--max-shots", 20)
    assert "2 apart, on 20 of 20 frames" in capsys.readouterr().out


def test_the_reference_gives_each_bunch_its_energy_back(twin):
    reference = fp.Analyzer(twin.model).reference(twin.shots[0])
    gained = (
        (reference.lasing_off - reference.measured).sum(1) @ reference.energy_mev / reference.measured.sum()
    )
    assert gained * twin.shots[0].charge_pc == pytest.approx(twin.rows["total_energy_uj"][0], rel=0.05)


@pytest.mark.psana
def test_the_adapter_gives_them_from_the_highest_in_energy(twin, tmp_path):
    source = written(tmp_path, recorded(twin.shots[:3], fp.Beamline(mev_per_px=0.7)))
    assert [shot.beam_energy_mev for shot in fp.read_shots(source)] == [
        s.beam_energy_mev for s in twin.shots[:3]
    ]
    run = open_source(source, World(), Request())._run
    xtcav, bins = fp.LasingOnCharacterization(twin.model, run), len(twin.model.parts[0].time_fs)
    for event, row in zip(run.events(), twin.rows):
        assert xtcav.processEvent(event) and xtcav.num_bunches == 2
        (time_fs, power_gw), full = xtcav.xRayPower(), xtcav.fullResults()
        assert time_fs.shape == power_gw.shape == full.lasingECOM.shape == (2, bins)
        assert xtcav.xRayEnergyPerBunch() == pytest.approx(1e-6 * row["pulse_energy_uj"][::-1], rel=1e-3)
        assert np.average(time_fs, 1, power_gw) == pytest.approx(row["pulse_time_fs"][::-1], abs=0.1)
        assert full.bunchdelay == pytest.approx([0, -np.ptp(row["bunch_time_fs"])], abs=1e-2)
        assert full.bunchenergydiff == pytest.approx([0, -70], abs=4)
        assert xtcav.pulseDelay().shape == xtcav.interBunchPulseDelayBasedOnCurrent().shape == (2,)
        assert xtcav.electronCurrentPerBunch()[1].sum(1) == pytest.approx([0.5, 0.5], abs=0.01)
        assert xtcav.processedXTCAVImage().sum((1, 2)) == pytest.approx([0.5, 0.5], abs=0.01)
