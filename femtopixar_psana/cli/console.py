"""Progress on standard error: a bar on a terminal, a line now and then in a batch log."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator

from tqdm import tqdm

from ..core.progress import Item

LOG_SECONDS = 10
LOG_FORMAT = "{desc}: {n_fmt}/{total_fmt} {unit}s, {rate_noinv_fmt}, {elapsed} gone, {remaining} left"


class _LogLines(tqdm):
    disable: bool

    def display(self, *_: object, **__: object) -> None:
        print(self, file=sys.stderr, flush=True)

    def close(self) -> None:
        if not self.disable and self.n != self.last_print_n:
            self.display()
        self.disable = True


def show_progress(
    items: Iterable[Item], label: str, unit: str, total: int | None, weight: int = 1
) -> Iterator[Item]:
    if sys.stderr.isatty():
        meter = tqdm(desc=label, unit=unit, total=total)
    else:
        meter = _LogLines(desc=label, unit=unit, total=total, mininterval=LOG_SECONDS, bar_format=LOG_FORMAT)
    with meter:
        for item in items:
            yield item
            meter.update(weight if total is None else min(weight, total - meter.n))


def note(sentence: str) -> None:
    print(sentence, file=sys.stderr, flush=True)
