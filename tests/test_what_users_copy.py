"""The README's commands, the examples, the job scripts and the installed package."""

import shutil
import site
import sys

import h5py
import pytest
from support import BIN, ROOT, assert_same_rows, errors_of, execute, read_result, rms, succeeded

import femtopixar_psana as fp


@pytest.mark.psana
@pytest.mark.mpi
def test_the_demo(tmp_path):
    succeeded(execute(ROOT / "scripts" / "setup", env={"PYTHONWARNINGS": ""}))  # pip has warnings of its own
    succeeded(execute(ROOT / "scripts" / "demo", tmp_path / "my demo"))
    with h5py.File(tmp_path / "my demo" / "xtc" / "simulated-r0004-truth.h5") as truth:
        result = read_result(tmp_path / "my demo" / "simulated" / "result.h5")
        assert rms(errors_of(result, truth["pulse_energy_uj"][()], kept=0.99)) < 2.8
    assert "Two pulses" in (tmp_path / "my demo" / "simulated" / "report.html").read_text()


def test_the_numpy_example():
    said = succeeded(execute(sys.executable, ROOT / "examples" / "numpy_frames.py")).stdout
    assert float(said.split("median delay, fs: ")[1].split()[0]) == pytest.approx(20, abs=1.5)


@pytest.mark.psana
@pytest.mark.slow
def test_the_papers_figures_example(tmp_path):
    sizes = {
        "OFF_SHOTS": "40",
        "LASING_SHOTS": "40",
        "TEST_SHOTS": "3",
        "WIDTH": "1",
        "MINUTES": "0.01",
        "ROUNDS": "0",
    }
    succeeded(
        execute(
            ROOT / "examples" / "paper_figures.sh",
            tmp_path,
            env=sizes | {"SETUPS": "pair20", "MASK_PX": "16"},
        )
    )
    table = (tmp_path / "pair20-figures" / "table.csv").read_text()
    assert all(
        f"residuals,{method},s4_reference_median" in table
        for method in ("paper", "fast", "classical", "polynomial")
    )
    assert len(list((tmp_path / "pair20-figures").glob("*.png"))) == 5


def test_set_up_without_rights_prints_the_line_to_run(tmp_path):
    for name in ("scripts/setup", ".python-version"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("bash", "dirname"):
        (tools / name).symlink_to(shutil.which(name))
    for name, body in (("id", "echo 1000"), ("apt-get", "exit 9"), ("cc", ""), ("python3", "")):
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    done = execute(tmp_path / "scripts" / "setup", env={"PATH": str(tools)})
    assert done.returncode == 1
    assert "apt-get install -y libkrb5-dev'" in done.stderr


@pytest.mark.psana
@pytest.mark.mpi
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_the_main_job(model_file, model, tmp_path, origin):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "demo", "build", "*.egg-info", "__pycache__")
    )
    if origin == "wheel":
        succeeded(execute(sys.executable, "-m", "build", "--no-isolation", cwd=source))
        (target,) = (source / "dist").glob("*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for words in (("init",), ("add", "."), (*identity, "commit", "-m", "Test")):
            succeeded(execute("git", *words, cwd=source))
        target = f"git+file://{source}"
    # The new environment borrows the libraries, but not the checkout's editable install.
    environment = tmp_path / "environment"
    succeeded(execute(sys.executable, "-m", "venv", "--without-pip", environment))
    (next(environment.glob("lib/*/site-packages")) / "libraries.pth").write_text(site.getsitepackages()[0])
    python, command = environment / "bin" / "python", environment / "bin" / "femtopixar"
    options = {"cwd": tmp_path, "env": {"LD_LIBRARY_PATH": str(BIN.parent / "lib")}}
    flags = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"
    succeeded(execute(python, "-m", "pip", "install", *flags, target, **options))
    shutil.rmtree(source)
    where = succeeded(execute(python, "-c", "import femtopixar_psana as p; print(p.__file__)", **options))
    assert where.stdout.startswith(str(environment))

    counts = "--dark-shots", 0, "--off-shots", 0, "--lasing-shots", 0, "--test-shots", 20
    succeeded(execute(command, "simulate", *counts, "-o", "xtc", **options))
    run = f"exp=simulated,run=4,dir={tmp_path / 'xtc'}"
    succeeded(
        execute("mpirun", "-n", 2, command, "analyze", run, "--model", model_file, "-o", "r.h5", **options)
    )
    assert_same_rows(read_result(tmp_path / "r.h5"), fp.analyze(fp.read_shots(run), model))
    names = succeeded(execute(python, "-c", "import femtopixar_psana as p; print(*dir(p))", **options))
    assert {"train", "Analyzer"} <= set(names.stdout.split())
    pages = {
        path.name
        for path in environment.rglob("femtopixar_psana/views/**/*")
        if path.suffix in (".html", ".js")
    }
    assert pages == {"report.html", "page.html", "page.js", "page.plots.js"}


def test_the_benchmarks_start():
    assert "usage" in succeeded(execute(sys.executable, ROOT / "benchmarks" / "run.py", "--help")).stdout
