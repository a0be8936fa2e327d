"""The command line. It imports nothing heavy, so that `--help` is quick."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from .. import __version__
from ..method.settings import TrainSettings
from ..simulation.setups import SETUPS
from ..sources.address import FORMS


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="femtopixar", description="X-ray power and pulse energies from XTCAV images."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, output: str) -> ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("-o", "--output", type=Path, required=True, metavar=output)
        sub.add_argument("--overwrite", action="store_true", help=f"replace an existing {output}")
        return sub

    dark = command("dark", "make a dark from a run without beam", "DARK")
    _add_reading(dark)

    train = command("train", "learn a set-up from its lasing-off shots", "MODEL")
    _add_reading(train, several=True)
    train.add_argument("--dark", type=Path, help="needed unless the frames are dark-subtracted")
    train.add_argument(
        "--lasing", metavar="SOURCE", help="a lasing run, to learn where pulses sit; recommended"
    )
    train.add_argument("--start", type=Path, metavar="MODEL", help="an earlier model to start from")
    train.add_argument("--preset", choices=["fast"], default="fast", help="the network and search")
    _add_pulses(train, f"default {TrainSettings.pulses}")
    train.add_argument(
        "--axis-fs", type=float, nargs=2, metavar=("FIRST", "LAST"), help="ends of the time axis"
    )
    train.add_argument("--step-fs", type=float, metavar="STEP", help="step of the time axis")
    for name, kind, text in (
        ("min_shots", int, "fewer usable lasing-off shots is an error"),
        ("max_gem_uj", float, "a shot with more on the gas monitor is not lasing-off"),
        ("max_rounds", int, "stop training here at the latest"),
        ("seed", int, "for the split, the masks and the first weights"),
    ):
        help_text = f"{text} (default {getattr(TrainSettings, name)})"
        train.add_argument(f"--{name.replace('_', '-')}", type=kind, metavar="N", help=help_text)

    retarget = command("retarget", "give a model the pulses of another lasing run, in seconds", "MODEL")
    _add_reading(retarget)
    _add_model(retarget)
    _add_pulses(retarget, "default: as in the model")

    analyze = command("analyze", "measure the pulses of every shot; runs under mpirun", "RESULT")
    _add_reading(analyze)
    _add_model(analyze)
    analyze.add_argument(
        "--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto takes a GPU if it can"
    )

    simulate = command(
        "simulate", "write simulated xtc2 runs: 1 dark, 2 lasing off, 3 and 4 lasing", "FOLDER"
    )
    simulate.add_argument("--setup", choices=SETUPS, default="pair20", help="default %(default)s")
    for name, default, run in (("dark", 100, 1), ("off", 2000, 2), ("lasing", 500, 3), ("test", 1000, 4)):
        help_text = f"shots in run {run}; 0 leaves it out (default {default})"
        simulate.add_argument(f"--{name}-shots", type=_natural, default=default, metavar="N", help=help_text)
    simulate.add_argument(
        "--frame", type=_positive, nargs=2, metavar=("ROWS", "COLUMNS"), help="the camera's size"
    )
    simulate.add_argument("--seed", type=_natural, default=0, metavar="N")
    return parser


def _add_reading(parser: ArgumentParser, several: bool = False) -> None:
    parser.add_argument("source", metavar="SOURCE", nargs="+" if several else None, help=FORMS)
    parser.add_argument(
        "--max-shots", type=_positive, metavar="N", help="read only the first N events of a SOURCE"
    )
    parser.add_argument(
        "--use",
        type=_assignment,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a detector, a PV or a calibration value, as in camera=xtcav2 or streak=80.5",
    )


def _add_model(parser: ArgumentParser) -> None:
    parser.add_argument("--model", type=Path, required=True, help="from `femtopixar train`")
    parser.add_argument("--dark", type=Path, help="replaces the model's dark")


def _add_pulses(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--pulses", type=int, metavar="N", help=f"pulses per shot ({default})")
    parser.add_argument("--mask-fs", type=float, metavar="W", help="width of each mask")
    parser.add_argument(
        "--window-fs",
        type=float,
        nargs=2,
        metavar=("FIRST", "LAST"),
        help="where pulses may be, from the centre of charge",
    )


def _natural(text: str, least: int = 0) -> int:
    if not text.strip().isdecimal() or int(text) < least:
        raise ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)


def _positive(text: str) -> int:
    return _natural(text, 1)


def _assignment(text: str) -> tuple[str, str]:
    key, _, value = (word.strip() for word in text.partition("="))
    if not (key and value):
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value
