"""The entry point: runs a command on every rank, and ends them all when one fails."""

from __future__ import annotations

import ctypes
import gc
import io
import os
import sys
import time
import traceback
from collections.abc import Sequence
from importlib import import_module

from ..core.errors import InputError
from ..parallel.world import AgreedError, World
from .parser import build_parser

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
STAGGER_SECONDS, STAGGERED_RANKS = 1.5, 12  # on a busy node, an abort takes up to a second to arrive
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    # Read when numpy and torch load. A rank's work is too fine for threads; more ranks use more cores.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    os.environ["PS_PARALLEL"] = "none"  # psana's MPI engine is switched on only where all ranks import it
    _keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    world = World()
    try:
        world = World.launched()
        command = import_module(f".{options.command}", __package__)
        gc.freeze()  # psana collects garbage whenever it opens a run, and would walk all of torch's objects
        command.run(options, world)
        return 0
    except AgreedError as error:
        if world.is_root:
            _complain(options.command, error)
        world.share(None)  # a launcher may kill the root as soon as another rank exits
        return 1
    except (Exception, KeyboardInterrupt) as error:
        # Where a fault strikes many ranks at once, the first to speak ends the rest before they repeat it.
        time.sleep(STAGGER_SECONDS * min(world.rank, STAGGERED_RANKS))
        if type(error).__name__ == "OutOfMemoryError":  # torch's, in training; analysis halves its batches
            _complain(options.command, "the GPU is out of memory; take a larger one, or a smaller --width")
        elif isinstance(error, (InputError, OSError, KeyboardInterrupt)):
            _complain(options.command, str(error) or "interrupted")
        else:
            traceback.print_exc()
            _complain(options.command, f"rank {world.rank} failed with {error!r}")
    world.abort()
    return 1


def _keep_freed_memory() -> None:
    """By default each frame and batch is mapped anew, and the page faults cost a quarter of the time."""
    for parameter, size in ((M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 256 << 20)):
        ctypes.CDLL(None).mallopt(parameter, size)


def _complain(command: str, problem: object) -> None:
    print(f"femtopixar {command}: {problem}", file=sys.stderr, flush=True)
