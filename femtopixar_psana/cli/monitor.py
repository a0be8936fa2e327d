"""`femtopixar monitor`: serves the page, and keeps a feed running behind it."""

from __future__ import annotations

import multiprocessing
import signal
import threading
import time
from argparse import Namespace
from contextlib import suppress
from multiprocessing.connection import Connection

from ..analysis.analyzer import Analyzer
from ..core.errors import InputError
from ..files.model import load_model
from ..parallel.devices import choose_device
from ..parallel.world import World
from ..sources.address import RunAddress, SharedMemory, parse_source
from ..views.monitor.feed import paced, run_feed
from ..views.monitor.messages import RUN_ENDED, Batch, RunBegins, Stop
from ..views.monitor.server import make_server
from ..views.monitor.state import MonitorState
from ..views.monitor.window import checked_window
from .common import choose_dark, resolve_folders, source_from

STALL_SECONDS = 15.0  # psana's client hangs when its server exits, and only a new client finds the next
RETRY_SECONDS = 1.0


def run(options: Namespace, world: World) -> None:
    world.on_root(lambda: _monitor(options))


def _monitor(options: Namespace) -> None:
    shared = isinstance(parse_source(options.source), SharedMemory)
    state = MonitorState(options.source, checked_window(options.window))
    if not options.model.is_dir():
        load_model(options.model)  # so that a bad one ends the command, even while no server answers
    server = make_server(state, options.host, options.port)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"Watch at http://{options.host}:{server.server_address[1]}/ and stop with Ctrl-C.", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            events, problem = _follow(options, state, STALL_SECONDS if shared else None)
            if problem and not (shared or events):
                raise InputError(problem)
            if problem:
                state.post(Stop(f"{problem[0].upper()}{problem[1:]}.", fault=True))
            while not shared:
                signal.pause()
            time.sleep(RETRY_SECONDS)


def _follow(options: Namespace, state: MonitorState, patience: float | None) -> tuple[int, str]:
    """Run one feed until it ends or stalls. Returns its events, and what went wrong."""
    context, events, problem = multiprocessing.get_context("spawn"), 0, ""
    messages, sink = context.Pipe()
    feed = context.Process(target=_feed, args=(options, sink), daemon=True)
    feed.start()
    sink.close()
    try:
        wait = None  # the first message says that the imports are done, however long they took
        while messages.poll(wait):
            message, wait = messages.recv(), patience
            if isinstance(message, str):
                problem = message
            else:
                state.post(message)
                events += len(message.timestamps) if isinstance(message, Batch) else 0
    except (EOFError, OSError):
        feed.join()
        problem = problem or (f"the analysis stopped with exit code {feed.exitcode}" if feed.exitcode else "")
    finally:
        feed.kill()
        feed.join()
        messages.close()
    return events, problem


def _feed(options: Namespace, sink: Connection) -> None:
    """Sends messages for the page, or as text what is wrong."""
    sink.send("")
    multiprocessing.set_start_method("fork", force=True)  # else psana's locks outlive a killed feed
    try:
        source = source_from(options.source, options, World(), live=True, sound_part=True)
        resolve_folders(options, [source])
        model = load_model(options.model)
        dark, device = choose_dark(options, [source], model.dark), choose_device(options.device, 0)
        growing = source.live and isinstance(parse_source(options.source), RunAddress)
        about = {"model": model.info, "scaled_to_gas_monitor": model.info["settings"]["scale_to_gem"]}
        while True:
            analyzer = Analyzer(model, dark, device)  # the last run's shots are no test of this run
            steps = {} if source.live else source.steps
            sink.send(RunBegins(source.simulated, not source.live, growing, source.head, steps, about))
            shots = source.shots() if source.live else paced(source.shots(), options.replay_hz)
            # A run being written comes in bursts, and a burst's last batch would wait for the next.
            run_feed(analyzer, shots, 1 if growing else analyzer.batch_shots, sink)
            if not (source.damage or source.fault):
                sink.send(RUN_ENDED)
            if not source.next_run():
                break
        sink.send(source.damage or source.fault or "")
    except (InputError, OSError) as error:
        with suppress(OSError):
            sink.send(str(error))
