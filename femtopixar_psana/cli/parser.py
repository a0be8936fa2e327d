"""The command line. It imports nothing heavy, so that `--help` is quick."""

from __future__ import annotations

from argparse import ArgumentParser

from .. import __version__
from ..methods.common.settings import EQUATIONS, KINDS, METHODS, PRESETS, TEST_SHOTS
from ..methods.paper.numbers import STUDIED_MASKS_PX
from ..simulation.setups import SETUPS
from ..sources.address import FORMS
from ..views.monitor.window import USUAL_FRAMES
from . import arguments as add
from .arguments import natural, path, positive, rate

PROCESS_ROUNDS = 15  # someone waits for the report, and the later rounds gain little
XTCAV_DARK = "default: the run's xtcavDark"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="femtopixar", description="X-ray power and pulse energies from XTCAV images."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define in (
        _process,
        _check,
        _dark,
        _train,
        _retarget,
        _analyze,
        _show,
        _report,
        _monitor,
        _compare,
        _simulate,
    ):
        summary = define.__doc__
        define(
            commands.add_parser(define.__name__[1:], help=summary, description=summary, allow_abbrev=False)
        )
    return parser


def _process(parser: ArgumentParser) -> None:
    """from runs to an answer: check, dark, train, analyze and report; runs under mpirun, and resumes"""
    add.add_reading(parser, forms=f"the run to analyse: {FORMS}")
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FOLDER")
    parser.add_argument("--overwrite", action="store_true", help="replace files that other inputs have made")
    parser.add_argument(
        "--off",
        action="append",
        default=[],
        metavar="SOURCE",
        help="a lasing-off run; best, and may be repeated",
    )
    parser.add_argument(
        "--dark",
        metavar="SOURCE|DARK",
        help=f"a run without beam, a dark, {add.BY_RUN}; default: the run's xtcavDark",
    )
    add.add_training(parser, str(PROCESS_ROUNDS))
    parser.set_defaults(max_rounds=PROCESS_ROUNDS)
    add.add_counters(parser)


def _check(parser: ArgumentParser) -> None:
    """say whether a run can be analysed, and whether a model fits it"""
    add.add_reading(parser)
    add.add_model(parser, required=False)


def _dark(parser: ArgumentParser) -> None:
    """make a dark from a run without beam"""
    add.add_reading(parser)
    add.add_output(parser, "DARK")


def _train(parser: ArgumentParser) -> None:
    """learn a set-up from lasing-off shots, a lasing run, or best both"""
    add.add_reading(
        parser, several=True, forms=f"lasing-off runs; best, but not needed with --lasing: {FORMS}"
    )
    add.add_output(parser, "MODEL")
    parser.add_argument(
        "--lasing", metavar="SOURCE", help="a lasing run, to learn the mode and the pulses; recommended"
    )
    parser.add_argument("--start", type=path, metavar="MODEL", help="an earlier model to start from")
    parser.add_argument("--method", choices=METHODS, help=f"default {METHODS[0]}")
    parser.add_argument("--preset", choices=PRESETS, help=f"the U-Net and its search (default {PRESETS[0]})")
    add.add_dark(parser, XTCAV_DARK)
    add.add_training(parser)
    parser.add_argument(
        "--equation", choices=EQUATIONS, help="classical method: mean energy (default) or spread"
    )
    parser.add_argument(
        "--scale-to-gem", action="store_true", help="classical method: scale each shot to the gas monitor"
    )
    add.add_counters(parser)


def _retarget(parser: ArgumentParser) -> None:
    """adapt a model to another lasing run, and save it"""
    add.add_reading(parser)
    add.add_output(parser, "MODEL")
    add.add_model(parser)
    add.add_pulses(parser, "default: as in the model")


def _analyze(parser: ArgumentParser) -> None:
    """measure the pulses of every shot; runs under mpirun"""
    add.add_reading(parser)
    add.add_output(parser, "RESULT")
    add.add_model(parser)
    parser.add_argument(
        "--frozen", action="store_true", help="never adapt the model; flag the rows that it does not fit"
    )
    add.add_device(parser)
    add.add_counters(parser)


def _show(parser: ArgumentParser) -> None:
    """draw shots with their masks, lasing-off reference and power"""
    add.add_reading(parser, forms=f"a RESULT, which knows its source and model; or {FORMS}")
    add.add_output(parser, "PICTURE")
    add.add_model(parser, required=False)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--index", type=natural, nargs="+", metavar="I", help="events or rows, from 0")
    choice.add_argument("--timestamp", type=natural, nargs="+", metavar="T")
    choice.add_argument("--strongest", type=positive, metavar="N", help="the default, with 3")
    choice.add_argument("--flagged", type=positive, metavar="N", help="the first N that are flagged")


def _report(parser: ArgumentParser) -> None:
    """write a result's report, as one HTML file"""
    parser.add_argument("result", type=path, metavar="RESULT")
    add.add_output(parser, "FILE.html")
    parser.add_argument(
        "--resolution-fs",
        type=rate,
        metavar="RMS",
        help="the XTCAV's time resolution, to take out of durations",
    )


def _monitor(parser: ArgumentParser) -> None:
    """serve a live page from shared memory, a run being written, or a replay"""
    add.add_reading(parser)
    add.add_model(parser)
    add.add_device(parser)
    parser.add_argument("--host", default="127.0.0.1", help="default %(default)s; the page has no password")
    parser.add_argument("--port", type=natural, default=8050, help="default %(default)s; 0 takes a free one")
    parser.add_argument(
        "--replay-hz",
        type=rate,
        default=120,
        metavar="HZ",
        help="frames a second, for a finished run (default %(default)s)",
    )
    parser.add_argument(
        "--window",
        default=str(USUAL_FRAMES),
        metavar="FRAMES",
        help="for the statistics, until a viewer chooses another (default %(default)s)",
    )


def _compare(parser: ArgumentParser) -> None:
    """run the paper's benchmarks for each method, on lasing-off and lasing runs"""
    add.add_reading(parser, forms=f"the lasing-off shots: {FORMS}")
    add.add_output(parser, "FOLDER")
    parser.add_argument("--lasing", metavar="SOURCE", required=True)
    parser.add_argument(
        "--test", metavar="SOURCE", help="lasing-off shots for the residuals; default: held out of SOURCE"
    )
    parser.add_argument(
        "--test-shots", type=positive, metavar="N", help=f"how many (default: up to {TEST_SHOTS})"
    )
    usual = [kind for kind in KINDS if kind != "paper"]
    parser.add_argument(
        "--methods", choices=KINDS, nargs="+", default=usual, help=f"to train (default: {' '.join(usual)})"
    )
    parser.add_argument(
        "--model",
        type=path,
        action="append",
        default=[],
        dest="models",
        metavar="MODEL",
        help="a trained model to include",
    )
    parser.add_argument(
        "--mask-px",
        type=positive,
        nargs="*",
        default=STUDIED_MASKS_PX,
        metavar="PX",
        help="default %(default)s; none skips the study",
    )
    parser.add_argument(
        "--mask-method", choices=KINDS, default=KINDS[0], help="for that study (default %(default)s)"
    )
    add.add_dark(parser, XTCAV_DARK)
    add.add_training(parser)


def _simulate(parser: ArgumentParser) -> None:
    """write simulated xtc2 runs: 1 dark, 2 lasing off, 3 and 4 lasing"""
    add.add_output(parser, "FOLDER")
    parser.add_argument("--setup", choices=SETUPS, default="pair20", help="default %(default)s")
    for name, default, run in (("dark", 100, 1), ("off", 2000, 2), ("lasing", 500, 3), ("test", 1000, 4)):
        help_text = f"shots in run {run}; 0 leaves it out (default {default})"
        parser.add_argument(f"--{name}-shots", type=natural, default=default, metavar="N", help=help_text)
    parser.add_argument(
        "--frame", type=positive, nargs=2, metavar=("ROWS", "COLUMNS"), help="the camera's size"
    )
    parser.add_argument("--seed", type=natural, default=0, metavar="N")
