import importlib.util
import os
import shutil
from types import SimpleNamespace

os.environ.setdefault("OMP_NUM_THREADS", "1")
# Unless told, Open MPI starts no more ranks than cores, and none as root.
os.environ.update(
    OMPI_MCA_rmaps_base_oversubscribe="1", OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1"
)
os.environ.pop("LCLS_CALIB_HTTP", None)  # tests talk to loopback alone

import pytest
from support import BEAMLINE, BIN, fired, shots_of

import femtopixar_psana as fp

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def pytest_configure(config):
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))


def pytest_collection_modifyitems(items):
    """Not every Python has a psana wheel. In CI nothing may be skipped for want of one."""
    missing = {"psana": importlib.util.find_spec("psana") is None, "mpi": not (BIN / "mpirun").exists()}
    missing["browser"] = not (CHROMIUM and importlib.util.find_spec("playwright"))
    for item in items:
        for mark, absent in missing.items():
            if absent and item.get_closest_marker(mark) and not os.environ.get("CI"):
                item.add_marker(pytest.mark.skip(reason=f"needs {mark}"))


@pytest.fixture(scope="session")
def dark():
    return fp.make_dark(fp.simulate_dark(BEAMLINE, 60, seed=1))


@pytest.fixture(scope="session")
def off_shots():
    return shots_of(1000, seed=2, lasing=False)[0]


@pytest.fixture(scope="session")
def lasing_shots():
    return shots_of(250, seed=3)[0]


@pytest.fixture(scope="session")
def model(dark, off_shots, lasing_shots):
    return fp.train(off_shots, dark, lasing_shots, fp.TrainSettings(max_rounds=6))


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.h5"
    fp.save_model(model, path)
    return path


@pytest.fixture(scope="session")
def scored():
    """Shots that no model has seen, with their true energies and times."""
    return shots_of(400, seed=4)


@pytest.fixture(scope="session")
def rows(model, scored):
    return fp.analyze(scored[0], model)


def _mode(setup, dark):
    (off, _), (lasing, _), (shots, truths) = (
        fired(setup, 320, 2, False),
        fired(setup, 200, 3),
        fired(setup, 200, 4),
    )
    model = fp.train(off, dark, lasing, fp.TrainSettings(max_rounds=1))
    rows = fp.analyze(shots, model)
    return SimpleNamespace(
        setup=setup, off=off, lasing=lasing, shots=shots, truths=truths, model=model, rows=rows
    )


@pytest.fixture(scope="session")
def taper(dark):
    """Runs of a bunch whose ends lase too, a model that was given no option, and its rows."""
    return _mode("taper", dark)


@pytest.fixture(scope="session")
def twin(dark):
    return _mode("twin", dark)


@pytest.fixture
def page():
    """A page of headless Chromium, which notes the URLs it has `asked` for, and its `errors`."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        page.asked, page.errors = [], []
        page.on("request", lambda request: page.asked.append(request.url))
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
        yield page
