"""The entry point: runs a command on every rank, and ends them all when one fails."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from ..errors import InputError
from ..parallel.world import AgreedError, World
from .parser import build_parser

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    # Read when numpy and torch load. A rank's work is too fine-grained for threads: more ranks use more cores.
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    world = World()
    try:
        world = World.launched()
        import_module(f".{options.command}", __package__).run(options, world)
        return 0
    except AgreedError as error:
        if world.is_root:
            _complain(options.command, error)
        world.share(None)  # a launcher may kill the root as soon as another rank exits
        return 1
    except (InputError, OSError) as error:
        _complain(options.command, error)
    except KeyboardInterrupt:
        _complain(options.command, "interrupted")
    except Exception:
        traceback.print_exc()
    world.abort()
    return 1


def _complain(command: str, problem: object) -> None:
    print(f"femtopixar {command}: {problem}", file=sys.stderr, flush=True)
