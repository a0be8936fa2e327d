"""`femtopixar report`."""

from __future__ import annotations

from argparse import Namespace

from ..files.loading import load
from ..parallel.world import World
from ..views.durations import durations_of
from ..views.report import report_page
from ..views.verdict import judge
from .common import claimed_output


def run(options: Namespace, world: World) -> None:
    result = world.together(lambda: load(options.result))
    with claimed_output(options, world, [], more_inputs=[options.result]) as output:

        def finish() -> None:
            durations = durations_of(result, options.resolution_fs)
            verdict = judge(result)
            page = report_page(result, verdict, durations)
            with output.draft() as draft:
                draft.write_text(page, "utf-8", "replace")
            print(f"Wrote {output.path}. {verdict.headline}.")

        world.on_root(finish)
