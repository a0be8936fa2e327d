"""A monitor whose feed and clock are the test's."""

import json
import threading
from contextlib import contextmanager

import numpy as np

from femtopixar_psana.analysis.records import flag
from femtopixar_psana.views.monitor.feed import without_profiles
from femtopixar_psana.views.monitor.messages import Batch, RunBegins
from femtopixar_psana.views.monitor.server import make_server
from femtopixar_psana.views.monitor.state import MonitorState


class Watched:
    def __init__(self, **run):
        self.now = 0.0
        self.state = MonitorState("run", clock=lambda: self.now)
        self.state.post(RunBegins(**run))

    def send(self, rows, rate_hz=120, picture=None):
        arrivals = self.now + np.arange(1, len(rows) + 1) / rate_hz
        self.now = arrivals[-1]
        picture = picture and picture | {"arrival": self.now}
        self.state.post(Batch(without_profiles(rows, arrivals), rows["timestamp"], picture))
        return self

    def page(self, after_s=0.25, **choices):
        self.now += after_s
        state = json.loads(self.state.as_json(**choices))
        return (
            state | state["banner"] | {"numbers": {name: value for name, value in state["numbers"] if value}}
        )


def flagged(rows, status, chosen=slice(None)):
    rows, reasons = rows.copy(), np.zeros(len(rows), int)
    reasons[chosen], rows["status"][chosen] = status, 0
    flag(rows, reasons)
    return rows


@contextmanager
def serving(state):
    with make_server(state, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
