"""`femtopixar simulate`."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace

from ..core.errors import InputError
from ..parallel.world import World
from ..simulation.beam import Beamline
from ..simulation.runs import files_of, write_simulated_run
from ..simulation.setups import SETUPS
from ..sources.compat import import_psana
from .common import SIMULATED_NOTE
from .console import show_progress

MAX_SIDE_PX = 4096


def run(options: Namespace, world: World) -> None:
    beamline = Beamline(**SETUPS[options.setup])
    rows, columns = options.frame or beamline.frame
    beamline = replace(beamline, frame=(rows, columns))
    planned = [
        (1, "dark", options.dark_shots, "dark"),
        (2, "off", options.off_shots, "lasing off"),
        (3, "on", options.lasing_shots, "lasing, for train --lasing"),
        (4, "on", options.test_shots, "lasing, to analyse"),
    ]
    planned = [plan for plan in planned if plan[2]]

    def check() -> None:
        import_psana()
        if max(beamline.frame) > MAX_SIDE_PX:
            raise InputError(f"--frame is {beamline.frame}; the limit is {MAX_SIDE_PX} pixels a side")
        for path in (path for plan in planned for path in files_of(options.output, plan[0])):
            if path.exists() and not options.overwrite:
                raise InputError(f"{path} exists; name another folder, or pass --overwrite")

    world.together(check)
    for run, kind, count, purpose in planned[world.rank :: world.size]:
        source = write_simulated_run(options.output, run, kind, beamline, count, options.seed, show_progress)
        print(f"{source}  ({count} shots, {purpose})", flush=True)
    world.on_root(lambda: print(SIMULATED_NOTE))
