"""Options that several commands take, and the kinds of value that options have."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from math import inf
from pathlib import Path

from ..core.errors import InputError
from ..methods.common.settings import FAST_ROUNDS, GROUPS, PAPER_WIDTH, USUAL_PULSES, TrainSettings
from ..sources.address import FORMS, home_path

BY_RUN = "or a folder of files named <first run>-<last run|end>"


def add_output(parser: ArgumentParser, name: str) -> None:
    parser.add_argument("-o", "--output", type=path, required=True, metavar=name)
    parser.add_argument("--overwrite", action="store_true", help=f"replace an existing {name}")


def add_reading(parser: ArgumentParser, several: bool = False, forms: str = FORMS) -> None:
    parser.add_argument("source", metavar="SOURCE", nargs="*" if several else None, help=forms)
    parser.add_argument(
        "--max-shots", type=positive, metavar="N", help="read only the first N events of a SOURCE"
    )
    parser.add_argument(
        "--use",
        type=assignment,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a detector, a PV or a calibration value, as in camera=xtcav2 or streak=80.5",
    )


def add_dark(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--dark", type=path, help=f"from `femtopixar dark` or xtcavDark, {BY_RUN}; {purpose}")


def add_model(parser: ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--model", type=path, required=required, help=f"from `femtopixar train`, {BY_RUN}")
    add_dark(parser, "replaces the model's")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=["auto", "cpu", "cuda"], default="auto", help="auto takes a GPU if it can"
    )


def add_counters(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--counters", type=url, metavar="URL", help="post progress here, as the eLog's ARP takes it"
    )


def add_pulses(parser: ArgumentParser, default: str) -> None:
    parser.add_argument("--pulses", type=int, metavar="N", help=f"pulses per shot ({default})")
    parser.add_argument("--mask-fs", type=float, metavar="W", help="width of each mask")
    parser.add_argument(
        "--window-fs",
        type=float,
        nargs=2,
        metavar=("FIRST", "LAST"),
        help="where pulses may be, from the centre of charge",
    )


def add_training(parser: ArgumentParser, rounds: str = f"{FAST_ROUNDS}; none for the paper preset") -> None:
    add_pulses(parser, f"default: as --lasing shows, or else {USUAL_PULSES}")
    parser.add_argument(
        "--bunches", type=int, metavar="N", help="bunches per shot (default: as the frames show)"
    )
    parser.add_argument(
        "--whole-bunch",
        action=BooleanOptionalAction,
        help="whether it lases all along (default: as --lasing shows)",
    )
    parser.add_argument(
        "--axis-fs", type=float, nargs=2, metavar=("FIRST", "LAST"), help="ends of the time axis"
    )
    parser.add_argument("--step-fs", type=float, metavar="STEP", help="step of the time axis")
    for name, kind, text, default in (
        ("min-shots", int, "fewer usable lasing-off shots is an error", TrainSettings.min_shots),
        (
            "max-gem-uj",
            float,
            "a shot with more on the gas monitor is not lasing-off",
            TrainSettings.max_gem_uj,
        ),
        ("max-rounds", int, "stop training here at the latest", rounds),
        ("max-minutes", float, "stop the network's training after so long", "none"),
        ("seed", int, "for the split, the masks and the first weights", TrainSettings.seed),
        ("width", int, "paper preset: channels of the first level", PAPER_WIDTH),
        ("groups", int, "classical method: lasing-off groups", GROUPS),
    ):
        parser.add_argument(f"--{name}", type=kind, metavar="N", help=f"{text} (default {default})")
    add_device(parser)


def path(text: str) -> Path:
    try:
        return home_path(text)
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None


def natural(text: str, least: int = 0) -> int:
    if not text.strip().isdecimal() or not least <= int(text) < 2**63:
        raise ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
    return int(text)


def positive(text: str) -> int:
    return natural(text, 1)


def rate(text: str) -> float:
    if not 0 < float(text) < inf:
        raise ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def url(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise ArgumentTypeError(f"{text!r} is not an http or https URL")
    return text


def assignment(text: str) -> tuple[str, str]:
    key, _, value = (word.strip() for word in text.partition("="))
    if not (key and value):
        raise ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return key, value
