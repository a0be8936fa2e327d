"""Progress for the eLog's automatic run processing (ARP), which takes it as counters over HTTP."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from http.client import HTTPException
from urllib.request import Request, urlopen

from ..core.progress import Item
from .console import note, show_progress

POST_SECONDS, TIMEOUT_SECONDS = 10, 2


class Counters:
    """A `Progress` that shows on the console and, with a URL, in the eLog. A failed post stops no job."""

    def __init__(self, url: str | None) -> None:
        self._url, self._due = url, 0.0

    def __call__(
        self, items: Iterable[Item], label: str, unit: str, total: int | None, weight: int = 1
    ) -> Iterator[Item]:
        for number, item in enumerate(show_progress(items, label, unit, total, weight)):
            if self._url and time.monotonic() >= self._due:
                self.post({label: f"{number * weight} of {total or 'unknown'} {unit}s"})
            yield item
        self.post({label: "done"})

    def post(self, values: Mapping[str, object]) -> None:
        if self._url:
            body = json.dumps([{"key": key, "value": value} for key, value in values.items()]).encode()
            self._due = time.monotonic() + POST_SECONDS
            try:
                urlopen(
                    Request(self._url, body, {"Content-Type": "application/json"}), timeout=TIMEOUT_SECONDS
                ).close()
            except (OSError, HTTPException) as error:
                self._due += 5 * POST_SECONDS
                note(f"The eLog took no counters ({error}); going on.")
