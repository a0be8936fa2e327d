"""Results and models as tables, labelled arrays and plots, and the example notebook."""

import json
import os
import shutil
import sys
import tracemalloc
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray
from matplotlib.figure import Figure
from support import ROOT, command, execute, read_result, succeeded, write_frames

import femtopixar_psana as fp

NOTEBOOK = ROOT / "examples" / "delay_scan.ipynb"
EARLIER_RESULTS = sorted(ROOT.glob("tests/format*/*-result.h5"))
EARLIER_MODELS = sorted(ROOT.glob("tests/format*/*-model.h5"))
KINDS = "pair", "whole bunch", "twins", "scan", "lasing off", "no usable shot", "joined", "psana1"
VARIABLES = [
    {"step_value": n, "foil $mm$": 0.5 * n, "status": 7, "note": f"at {n}", "gaps": [n, 1]} for n in range(3)
]


def short(path):
    return f"{path.parent.name}-{path.stem}"


def set_steps(file, variables):
    steps = [{"step": n, "variables": each, "segments": []} for n, each in enumerate(variables)]
    file["UserDataCfg/femtopixar/steps"][()] = json.dumps(steps)


@pytest.fixture(scope="session")
def result_of(request, tmp_path_factory):
    """Each kind is made when first asked for."""
    folder, fixture = tmp_path_factory.mktemp("notebook"), request.getfixturevalue

    def analysed(path, model, shots, **changes):
        fp.save_model(model, folder / "model.h5", overwrite=True)
        frames = write_frames(folder / "frames.h5", shots, **changes)
        command("analyze", frames, "--model", folder / "model.h5", "--use", "head=negative", "-o", path)

    def make(kind, path):
        if kind in ("whole bunch", "twins"):
            runs = fixture("twin" if kind == "twins" else "taper")
            return analysed(path, runs.model, runs.shots[:60])
        if kind == "psana1":
            with h5py.File(shutil.copy(get("pair").path, path), "a") as file:
                file.move("timestamp", "event_time")
                file.create_dataset("fiducials", data=3 * np.arange(300)).attrs["units"] = "1"
            return None
        shots = fixture("off_shots")[:60] if kind == "lasing off" else fixture("scored")[0][:300]
        if kind == "scan":
            analysed(path, fixture("model"), shots, step=np.repeat(range(3), 100))
            with h5py.File(path, "a") as file:
                return set_steps(file, VARIABLES)
        charges = [np.nan if kind == "no usable shot" or n == 3 else s.charge_pc for n, s in enumerate(shots)]
        return analysed(path, fixture("model"), shots, charge_pc=charges)

    def get(kind):
        path = folder / f"{kind}.h5"
        if kind == "joined":
            with h5py.File(path, "w") as file:
                file["timestamp"] = [5, *get("scan")["timestamp"][:20:-1], 6]
            return get("scan").joined(path)
        if not path.exists():
            make(kind, path)
        return fp.load(path)

    return get


@pytest.fixture(params=[*KINDS, *EARLIER_RESULTS], ids=lambda each: each if each in KINDS else short(each))
def result(request):
    return (
        request.getfixturevalue("result_of")(request.param)
        if request.param in KINDS
        else fp.load(request.param)
    )


def drawn(figure):
    """All the text in it, once it has been rendered."""
    assert figure._repr_png_().startswith(b"\x89PNG")
    return "\n".join(each.get_text() for each in figure.findobj(lambda item: hasattr(item, "get_text")))


def test_the_table_has_each_event_and_every_value_but_the_profiles(result):
    table = result.to_pandas()
    assert len(table) == result.n_shots == len(result["status"]) and table.columns.is_unique
    assert list(table["status_name"]) == [result.reasons[code] for code in result["status"]]
    for name, values in result.items():
        if "power" not in name:
            own = [name] if values.ndim == 1 else [f"{name}_{n + 1}" for n in range(result.pulses)]
            np.testing.assert_array_equal(table[own].to_numpy().reshape(values.shape), values, strict=True)
            assert {table.attrs["units"][each] for each in own} == {result.units[name]}
    assert not any("power" in name for name in table)


def test_the_dataset_has_every_column_with_its_units(result):
    shots = result.to_xarray()
    assert dict(shots.sizes) == {
        "shot": result.n_shots,
        "pulse": result.pulses,
        "time_fs": len(result.time_fs),
    }
    for name in result:
        np.testing.assert_array_equal(shots[name].values, result[name], strict=True)
        assert shots[name].attrs["units"] == result.units[name]
    np.testing.assert_array_equal(shots["time_fs"], result.time_fs)
    assert shots["time_fs"].attrs["head"] == shots.attrs["head"] == result.head
    assert shots["power_gw"].dims == ("shot", "time_fs") and shots["time_fs"].attrs["units"] == "fs"


def test_the_plot_and_the_repr_say_how_many_shots_are_usable(result):
    text, usable = drawn(result.plot()), result.good.sum()
    assert f"{usable} of {result.n_shots} shots are usable" in text
    assert ("head" in text) == (usable > 0)
    assert f"n_shots={result.n_shots}, {usable} usable" in repr(result) and len(repr(result)) < 300


@pytest.mark.parametrize(
    ("kind", "shown", "hidden"),
    [
        ("pair", ["delay (fs)", "pulse 2", "head on the left"], ["duration"]),
        ("whole bunch", ["duration (fs)"], ["delay", "pulse 2"]),
        ("twins", ["bunch 2", "delay (fs)"], []),
        ("scan", ["foil $mm$", "median delay"], ["step_value"]),
        ("lasing off", ["No lasing"], ["delay", "duration"]),
        ("no usable shot", ["No usable shot", "bad_charge"], ["power"]),
    ],
)
def test_the_plot_shows_only_what_the_run_has(result_of, kind, shown, hidden):
    text = drawn(result_of(kind).plot())
    assert all(each in text for each in shown) and not any(each in text for each in hidden)


def test_the_means_that_are_drawn_are_of_all_usable_shots(result_of):
    pair, scan = result_of("pair"), result_of("scan")
    figure = Figure()
    assert pair.plot(figure) is figure
    np.testing.assert_allclose(figure.axes[0].lines[-1].get_ydata(), pair["power_gw"][pair.good].mean(0))
    foil_mm, energy_uj = scan.plot().axes[1].containers[1].lines[0].get_data()
    means = scan.to_pandas().groupby("foil $mm$")["pulse_energy_uj_2"].mean()
    np.testing.assert_allclose(np.array([foil_mm, energy_uj], float), [means.index, means], rtol=1e-5)


def test_scan_variables_follow_their_rows_and_hide_no_column(result_of):
    joined = result_of("joined")
    table, shots = joined.to_pandas(), joined.to_xarray()
    assert isinstance(joined, fp.Result) and "joined" in repr(joined)
    for values in (table, shots):
        ends = {
            name: np.asarray(values[name])[[0, 1, -2]].tolist()
            for name in ("foil $mm$", "scan_status", "note", "gaps")
        }
        np.testing.assert_equal(
            list(ends.values()),
            [[np.nan, 1, 0], [np.nan, 7, 7], ["", "at 2", "at 0"], ["", "[2, 1]", "[0, 1]"]],
        )
        assert (np.asarray(values["status"])[0], np.asarray(values["status_name"])[0]) == (
            -1,
            "not_in_result",
        )


@pytest.mark.parametrize("kind", ["twins", "joined"])
def test_any_selection_of_profiles_is_that_of_the_whole_column(result_of, kind):
    name = "bunch_power_gw" if kind == "twins" else "power_gw"
    whole = result_of(kind).to_xarray()[name].load()
    for selection in (
        {"shot": -1},
        {"shot": [40, 0, 40, 7], "time_fs": [9, 3]},
        {"shot": slice(None, None, -7), "time_fs": 50},
        {"shot": slice(0)},
        {"shot": result_of(kind).good, **({"pulse": 1} if kind == "twins" else {})},
    ):
        xarray.testing.assert_identical(
            result_of(kind).to_xarray()[name].isel(selection), whole.isel(selection)
        )
    np.testing.assert_array_equal(result_of(kind).take(name, [-1, 0, 5]), whole[[-1, 0, 5]])


def test_changing_a_table_or_a_dataset_leaves_the_result_alone(result_of):
    result = result_of("pair")
    table, shots = result.to_pandas(), result.to_xarray()
    table.loc[:, "total_energy_uj"] = 0
    shots["total_energy_uj"][:] = shots["power_gw"][:] = 0
    assert float(shots["power_gw"].max()) == 0
    for name in ("total_energy_uj", "power_gw"):
        np.testing.assert_array_equal(result[name], read_result(result.path)[name])


def test_the_profiles_of_a_long_run_are_not_read_whole(result_of, tmp_path):
    with h5py.File(shutil.copy(result_of("pair").path, tmp_path / "long.h5"), "a") as file:
        for name in ["timestamp", *(f"femtopixar/{each}" for each in file["femtopixar"])]:
            values, about = file[name][()], dict(file[name].attrs)
            del file[name]
            if "power" in name:  # never written, so they take no disk
                file.create_dataset(
                    name, (90_000, values.shape[1]), values.dtype, chunks=(256, values.shape[1])
                )
            else:
                file[name] = np.concatenate([values] * 300)
            file[name].attrs.update(about)
    result_of("pair").plot(), result_of("pair").to_xarray()  # imports are not counted
    result = fp.load(tmp_path / "long.h5")
    tracemalloc.start()
    shots = result.to_xarray()
    assert shots["power_gw"][::1000].values.shape == (90, len(result.time_fs))
    assert "mean of 2,000" in drawn(result.plot())
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < shots["power_gw"].nbytes


def test_a_result_outlasts_a_change_of_folder_but_is_not_mixed_with_its_replacement(tmp_path, monkeypatch):
    shutil.copy(EARLIER_RESULTS[0], tmp_path / "r.h5")
    monkeypatch.chdir(tmp_path)
    result = fp.load("r.h5")
    monkeypatch.chdir(ROOT)
    assert result.good.all() and len(result) == len(result.units) != result.n_shots
    shutil.copy(EARLIER_RESULTS[-1], tmp_path / "r.h5")
    with pytest.raises(fp.InputError, match="load it again"):
        result["pulse_energy_uj"]


def test_loading_needs_neither_torch_nor_the_optional_libraries():
    program = """
import sys
sys.modules["pandas"] = sys.modules["xarray"] = None
import femtopixar_psana as fp
result = fp.load(sys.argv[1])
print(result, result["power_gw"].shape, "matplotlib" in sys.modules)
result.plot()
for method in (result.to_pandas, result.to_xarray):
    try:
        method()
    except ImportError as error:
        print(error)
print("torch" in sys.modules)
"""
    first, *errors, torch = succeeded(
        execute(sys.executable, "-c", program, EARLIER_RESULTS[0])
    ).stdout.splitlines()
    assert first.endswith("False") and torch == "False"
    assert [error.split(": ")[-1] for error in errors] == ["pip install pandas", "pip install xarray"]


def assert_presents_itself(model, charge_pc=250):
    assert len(repr(model)) < 130 and f"{model.method} method" in repr(model)
    bunch = model.to_xarray()
    assert float(bunch["current_ka"].integrate("time_fs")) == pytest.approx(charge_pc, rel=0.03)
    assert all("units" in bunch[name].attrs for name in bunch.variables)
    assert "head" in drawn(model.plot())
    return bunch


@pytest.mark.parametrize("path", EARLIER_MODELS, ids=short)
def test_the_model_of_each_method_presents_itself(path):
    assert_presents_itself(fp.load_model(path))


def test_a_model_of_pulses_shows_them_and_the_head(model):
    bunch = assert_presents_itself(model)
    assert np.diff(bunch["pulse_time_fs"]) == pytest.approx(20, abs=1)
    assert float(bunch["spread_mev"].median()) == pytest.approx(2.8, abs=0.3)
    told = replace(model, info=model.info | {"read_from": {"head": "positive"}})
    assert "head on the right" in drawn(told.plot()) and told.to_xarray().attrs["head"] == "positive"


def test_models_of_a_whole_bunch_and_of_twins_present_themselves(taper, twin):
    assert "pulse_time_fs" not in assert_presents_itself(taper.model) and "whole bunch" in repr(taper.model)
    charges_pc = assert_presents_itself(twin.model)["bunch_current_ka"].integrate("own_time_fs")
    assert charges_pc.values == pytest.approx([125, 125], rel=0.05) and "bunch 2" in drawn(twin.model.plot())


def test_the_notebook_is_stored_without_outputs():
    cells = json.loads(NOTEBOOK.read_bytes())["cells"]
    assert cells and not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.slow
def test_the_notebook_finds_the_true_means_which_a_cut_would_miss(tmp_path, monkeypatch):
    import nbclient  # only the environment that runs the slow tests has these
    import nbformat

    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):  # so the kernel is this Python, whatever the user's is
        monkeypatch.setenv(name, str(tmp_path))
    at_start = "ignore:There is no current event loop:DeprecationWarning"  # ipykernel's own
    monkeypatch.setenv("PYTHONWARNINGS", f"{os.environ['PYTHONWARNINGS']},{at_start}")
    notebook = nbformat.read(NOTEBOOK, 4)
    answer = "print(pd.Series([means.sum(axis=1).values, delay_fs['mean'].values]).to_json(orient='values'))"
    notebook.cells.append(nbformat.v4.new_code_cell(answer))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    (usable_uj, cut_uj, true_uj), delays_fs = json.loads(outputs[-1].text)
    assert usable_uj == pytest.approx(true_uj, abs=1) and cut_uj > true_uj + 4
    assert delays_fs == pytest.approx([20, 28, 36], abs=1.2)
