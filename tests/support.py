import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import h5py
import numpy as np

import femtopixar_psana as fp
from femtopixar_psana.cli.parser import build_parser
from femtopixar_psana.parallel.world import World
from femtopixar_psana.simulation.setups import SETUPS

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
BEAMLINE = fp.Beamline()


def shots_of(count, seed, lasing=True, **changes):
    shots, truths = zip(*fp.simulate(replace(BEAMLINE, **changes), count, seed, lasing))
    return list(shots), np.array([t.energy_uj for t in truths]), np.array([t.time_fs for t in truths])


def fired(setup, count, seed, lasing=True, **changes):
    """The shots of a named set-up, and their truths."""
    return map(list, zip(*fp.simulate(fp.Beamline(**SETUPS[setup] | changes), count, seed, lasing)))


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def errors_of(rows, energy_uj, kept=0.97):
    """Dropping the hard shots must not pass for accuracy."""
    good = rows["status"] == 0
    assert good.mean() >= kept, np.unique(rows["status"], return_counts=True)
    return (rows["pulse_energy_uj"] - energy_uj)[good]


def execute(*words, env=None, **options):
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **(env or {})}
    return subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=600, env=env, **options
    )


def attempt(*words, ranks=0, **options):
    launcher = ["mpirun", "-n", ranks] if ranks else []
    return execute(*launcher, sys.executable, "-m", "femtopixar_psana", *words, **options)


def succeeded(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def femtopixar(*words, **options):
    return succeeded(attempt(*words, **options))


def refusal(*words, **options):
    done = attempt(*words, **options)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr


def read_result(path):
    with h5py.File(path) as file:
        return {name: data[()] for name, data in file["femtopixar"].items()} | {
            "timestamp": file["timestamp"][()]
        }


def assert_same_rows(result, rows):
    for name in ("timestamp", "status", "step", "pulse_count"):
        np.testing.assert_array_equal(result[name], rows[name])
    for name in ("pulse_energy_uj", "pulse_time_fs", "power_gw", "gem_uj"):
        np.testing.assert_allclose(result[name], rows[name], atol=2e-3)


def stepped(rows, steps):
    rows = rows[: len(steps)].copy()
    rows["step"] = steps
    return rows


def write_frames(path, shots, **changes):
    """A change to None leaves that dataset out."""
    names = ("image", "fs_per_px", "mev_per_px", "charge_pc", "gem_uj", "beam_energy_mev", "timestamp")
    with h5py.File(path, "w") as file:
        for name, values in (
            {name: [getattr(shot, name) for shot in shots] for name in names} | changes
        ).items():
            if values is not None:
                file[name] = values
    return path


def tampered(code, *words, ranks=0, **options):
    """Run the command after `code`, which injects a fault. It knows `rank`."""
    program = (
        "import os, signal, sys\nrank = int(os.environ.get('PMI_RANK', "
        "os.environ.get('OMPI_COMM_WORLD_RANK', 0)))\n"
        f"{dedent(code)}\nfrom femtopixar_psana.cli.main import main\nsys.exit(main())"
    )
    return execute(
        *(["mpirun", "-n", ranks] if ranks else []), sys.executable, "-c", program, *words, **options
    )


def command(*words):
    """Run a command in this process, which saves the seconds that a start takes. Bad input raises."""
    options = build_parser().parse_args(list(map(str, words)))
    import_module(f"femtopixar_psana.cli.{options.command}").run(options, World())


@contextmanager
def loopback_server(answer):
    """Yields the URL of a server that calls `answer(path, body)` for a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def write_xtcav_dark(path, counts, top=0, left=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["image"] = counts.astype(float)
        for name, value in zip(("y0", "x0", "yN", "xN"), (top, left, *counts.shape)):
            file[f"ROI/{name}"] = value
    return path
