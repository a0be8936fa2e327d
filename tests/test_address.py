import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from femtopixar_psana import InputError
from femtopixar_psana.sources.address import RunAddress, SharedMemory, parse_source

RUNS = {"007": (7,), "12-15": (12, 13, 14, 15), "9, 3 - 4": (3, 4, 9), "5,5": (5,)}


@pytest.mark.parametrize("seed", range(30))
def test_a_run_may_be_typed_in_any_order_and_spacing(seed):
    rng = np.random.default_rng(seed)
    folder = str(rng.choice(["/data/xtc", "my runs/day 2", "a,b:c", "/x/[1]"]))
    equals, separator = rng.choice(["=", " = "]), rng.choice([",", ", ", ":", " ", " , "])
    typed, runs = list(RUNS.items())[rng.integers(len(RUNS))]
    parts = [f"exp{equals}tmo123", f"run{equals}{typed}", f"dir{equals}{folder}"]
    assert parse_source(f" {separator.join(rng.permutation(parts))} ") == RunAddress(
        "tmo123", runs, Path(folder)
    )


def test_the_other_forms(monkeypatch):
    monkeypatch.setenv("SIT_PSDM_DATA", "/data")
    assert parse_source("exp=amox23616:run=137:smd") == RunAddress(
        "amox23616", (137,), Path("/data/amo/amox23616/xtc")
    )
    assert parse_source("shmem=tmo") == SharedMemory("tmo")
    assert parse_source("out/exp=1, run 2.h5") == Path("out/exp=1, run 2.h5")


@pytest.mark.parametrize(
    "text",
    [
        "exp=a",
        "run=3",
        "exp=a,run=x",
        "exp=a,run=5-3",
        "exp=a,run=1-999999999",
        "exp=a,run=1,run=2",
        "exp=a,run=1,live=1",
        "exp=,run=1",
        "shmem=a,run=1",
    ],
)
def test_a_bad_source_is_quoted_in_the_error(text):
    with pytest.raises(InputError, match=text):
        parse_source(text)


def test_a_source_with_any_letter_changed_or_cut_is_read_as_it_stands_or_refused():
    text, rng = "exp=tmox1,run=12-15,18,dir=/data/x y", random.Random(0)
    for _ in range(3000):
        place = rng.randrange(len(text))
        changed = (
            text[:place]
            + rng.choice(["", "\0", "~", "\udce9", *",:=- 7x\u0663"])
            + text[place + 1 :] * rng.randrange(2)
        )
        with suppress(InputError):
            address = parse_source(changed)
            if isinstance(address, Path):
                assert address == Path(changed).expanduser()
            else:
                assert address.experiment in changed and str(address.runs[-1]) in changed
