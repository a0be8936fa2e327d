"""The scripts in mpi_jobs/, with stand-ins for Slurm and for SLAC's environment."""

import json
import os
import shlex
import sys

import pytest
from support import BIN, ROOT, assert_same_rows, execute, loopback_server, read_result, succeeded
from xtc import recorded, written

import femtopixar_psana as fp
from femtopixar_psana.cli.counters import Counters
from femtopixar_psana.cli.parser import build_parser

JOBS = ROOT / "mpi_jobs"
# As Slurm does, it runs a copy of the script from elsewhere.
SBATCH = """: >"$LOG"; while [[ $1 == --* ]]; do echo "$1" >>"$LOG"; shift; done
cp "$1" "$LOG.script"; shift; SLURM_NTASKS=2 exec "$LOG.script" "$@"
"""


def tool(folder, name, body):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
    (folder / name).chmod(0o755)


def with_tools(tmp_path, **more):
    return {"PATH": f"{tmp_path / 'tools'}:{BIN}:{os.environ['PATH']}", "LOG": str(tmp_path / "log"), **more}


@pytest.mark.parametrize(
    ("name", "partition", "gpus"),
    [
        ("analyze", "milano", 0),
        ("analyze-gpu", "ampere", 4),
        ("train", "milano", 0),
        ("train-gpu", "ampere", 1),
    ],
)
def test_each_script_asks_for_its_nodes_and_passes_arguments_whole(name, partition, gpus, tmp_path):
    script = JOBS / f"{name}.sbatch"
    asked = dict(
        line[10:].partition("=")[::2]
        for line in script.read_text().splitlines()
        if line.startswith("#SBATCH")
    )
    assert (asked["partition"], int(asked.get("gpus", 0)), "requeue" in asked) == (partition, gpus, True)
    tool(tmp_path / "tools", "sbatch", SBATCH)
    tool(tmp_path / "tools", "mpirun", 'printf "%s\\n" "$@"')
    words = ["a $(b); c*.h5", "-o", "my 'out'.h5", *["--model", "m m.h5"] * name.startswith("analyze")]
    done = succeeded(execute("sbatch", "--account=lcls:x", script, *words, env=with_tools(tmp_path)))
    launched = done.stdout.splitlines()
    assert launched[:3] == ["-n", "2", "femtopixar"] and launched[-len(words) :] == words
    assert build_parser().parse_args(launched[3:]).device == ("cuda" if gpus else "cpu")


@pytest.mark.psana
@pytest.mark.mpi
@pytest.mark.parametrize("counters", ["JID_UPDATE_COUNTERS", "ARP_UPDATE_COUNTERS"])
def test_the_arp_entry_analyses_posts_counters_and_writes_the_report(counters, model, scored, rows, tmp_path):
    experiment, posts = tmp_path / "data root" / "tst" / "tst", []
    written(experiment / "xtc", recorded(scored[0][:30]), run=8)
    fp.save_model(model, tmp_path / "my models" / "1-end.h5")
    tool(tmp_path / "tools", "sbatch", SBATCH)
    tool(tmp_path / "my venv", "enter", '[[ $# == 0 ]]; echo "$UNSET_AS_IN_CONDA"')
    with loopback_server(lambda _, body: (posts.append(json.loads(body)) or 200, b"")) as url:
        env = with_tools(
            tmp_path,
            EXPERIMENT="tst",
            RUN_NUM="08",
            SIT_PSDM_DATA=str(tmp_path / "data root"),
            **{counters: url},
        )
        words = (
            JOBS / "arp",
            tmp_path / "my venv",
            tmp_path / "my models",
            "--qos",
            "normal",
            "--max-shots",
            25,
            "--reservation=lcls:onshift",
        )
        succeeded(execute(*words, env=env))
        assert "Wrote" in succeeded(execute(*words, env=env | {"SLURM_RESTART_COUNT": "1"})).stdout
    assert (tmp_path / "log").read_text() == "--account=lcls:tst\n--qos=normal\n--reservation=lcls:onshift\n"
    assert_same_rows(read_result(experiment / "hdf5/femtopixar/tst_Run0008.h5"), rows[:25])
    assert "exp=tst,run=0008" in (experiment / "stats/summary/XTCAV/XTCAV_Run0008/report.html").read_text()
    assert posts[0] == [{"key": "analysing", "value": "0 of 25 shots"}]
    assert posts[-1] == [
        {"key": "shots", "value": 25},
        {"key": "shots kept", "value": sum(rows["status"][:25] == 0)},
    ]


def test_an_elog_that_refuses_counters_stops_no_job(capsys):
    with loopback_server(lambda *_: (500, b"")) as url:
        assert list(Counters(url)(range(3), "work", "step", 3)) == [0, 1, 2]
    assert "took no counters" in capsys.readouterr().err


def test_the_venv_lies_over_psconda_and_keeps_its_numpy(tmp_path):
    """This environment stands in for psconda, and pip's installing is only recorded."""
    tool(
        tmp_path / "ana/sw/conda1/manage/bin",
        "psconda.sh",
        f"export PSCONDA=1 PATH={shlex.quote(str(tmp_path / 'conda'))}:$PATH",
    )
    tool(
        tmp_path / "conda",
        "python",
        f'[[ $2 == venv ]] || exec {shlex.quote(sys.executable)} "$@"\n'
        '[[ $3 == --system-site-packages ]] && mkdir -p "$4/bin"\n'
        'echo "export ENTERED=1" >"$4/bin/activate"; cp "$(command -v record)" "$4/bin/python"',
    )
    tool(tmp_path / "tools", "record", 'printf "%s\\n" "$@" >"$LOG"')
    venv = tmp_path / "my $venv"
    succeeded(
        execute(JOBS / "make-venv", venv, 1, env=with_tools(tmp_path, SIT_ENV_DIR=str(tmp_path / "ana")))
    )
    assert (tmp_path / "log").read_text().splitlines()[2:] == [
        "install",
        "--constraint",
        str(venv / "constraints.txt"),
        str(ROOT),
    ]
    assert (venv / "packages").readlink().parts == (
        "lib",
        "python{}.{}".format(*sys.version_info),
        "site-packages",
    )
    assert "numpy==" in (venv / "constraints.txt").read_text()
    assert execute("bash", "-c", 'source "$0"; echo $PSCONDA$ENTERED', venv / "enter").stdout == "11\n"
