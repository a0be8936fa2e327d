"""The ranks of a job. A job started without a launcher is one rank, and needs no MPI library."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from ..core.errors import InputError
from ..core.progress import Progress

Value = TypeVar("Value")
Task = Callable[[], Any]
SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
POLL_SECONDS = 0.005
GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples spread evenly, even if only every nth is taken


class AgreedError(InputError):
    """Bad input that every rank knows of, so the job can end without an abort."""


class World:
    """Every method but `abort`, `alone`, `owns` and `stripe` is collective."""

    def __init__(self, comm: Any = None) -> None:
        self._comm = comm
        self.rank: int = comm.rank if comm else 0
        self.size: int = comm.size if comm else 1
        nodes = self.share(os.uname().nodename)
        self.node_rank = nodes[: self.rank].count(nodes[self.rank])

    @staticmethod
    def launched() -> World:
        """The ranks that mpirun or srun started."""
        size = next((int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ), None)
        if size == 1 or (size is None and "PMIX_RANK" not in os.environ):
            return World()
        from mpi4py import MPI

        if size not in (None, MPI.COMM_WORLD.size):
            raise InputError(
                f"the launcher started {size} ranks, but MPI sees {MPI.COMM_WORLD.size}; "
                "use the mpirun of the MPI library that mpi4py loads"
            )
        return World(MPI.COMM_WORLD.Dup())  # psana has messages of its own on the original

    def alone(self) -> World:
        return World()

    @property
    def is_root(self) -> bool:
        return self.rank == 0

    def owns(self, number: int) -> bool:
        """Whether this event is ours. Taken in turn, one rank could get all the frames of a slow camera."""
        return int(number * GOLDEN_RATIO % 1 * self.size) == self.rank

    def stripe(self, events: Iterable[Value], limit: int | None, dealt: bool) -> Iterator[Value]:
        """This rank's part of the first `limit` events. Shared memory has `dealt` them already."""
        if dealt:
            return islice(events, limit and len(range(self.rank, limit, self.size)))
        return (event for number, event in enumerate(islice(events, limit)) if self.owns(number))

    def share(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        return self._met().allgather(value) if self._comm else [value]

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value on the root, and nothing on the others."""
        if not self._comm:
            return [value]
        from mpi4py.util import pkl5  # MPI's own gather ends at 2 GB, which training crops exceed

        comm = pkl5.Intracomm(self._met())
        if not self.is_root:
            comm.send(value, dest=0)
        return [value, *(comm.recv(source=rank) for rank in range(1, self.size))] if self.is_root else []

    def together(self, step: Callable[[], Value]) -> Value:
        """Run a step that is not itself collective. If it meets bad input on any rank, all ranks raise."""
        return self._agreed(*_attempted(step))

    def on_root(self, step: Callable[[], Value]) -> Value | None:
        """As `together`, with the other ranks waiting; they get None."""
        return self.together(step if self.is_root else lambda: None)

    def from_root(self, step: Callable[[], Value]) -> Value:
        """As `on_root`, but every rank gets the value."""
        value: Any = self.on_root(step)
        return self._comm.bcast(value) if self._comm else value

    def led(self, step: Callable[[Callable[..., list[Any]]], Value], progress: Progress) -> Value | None:
        """As `on_root`, but the other ranks stand by.

        `step` is given a function of tasks, a label and a unit. That deals the tasks out over all ranks,
        and returns what each did.
        """
        if self.is_root:
            outcome = _attempted(lambda: step(partial(self._deal, progress)))
            self._scattered([None] * self.size)
            return self._agreed(*outcome)
        while (tasks := self._scattered(None)) is not None:
            self.gather(_attempted(partial(_done, tasks)))
        return self._agreed(None, None)

    def abort(self) -> None:
        """End all ranks; a plain exit would leave the others waiting for this one."""
        if self._comm:
            self._comm.Abort(1)

    def _deal(self, progress: Progress, tasks: Sequence[Task], label: str, unit: str) -> list[Any]:
        own = self._scattered([tasks[rank :: self.size] for rank in range(self.size)])
        shares = self.gather(_attempted(lambda: _done(progress(own, label, unit, len(tasks), self.size))))
        for _, problem in shares:
            if problem is not None:
                raise InputError(problem)
        return [shares[number % self.size][0][number // self.size] for number in range(len(tasks))]

    def _scattered(self, values: Any) -> Any:
        """The root has a value for each rank."""
        return self._met().scatter(values) if self._comm else values[0]

    def _agreed(self, value: Value, problem: str | None) -> Value:
        for message in self.share(problem):
            if message is not None:
                raise AgreedError(message)
        return value

    def _met(self) -> Any:
        # MPI waits by spinning, which would take the cores from ranks that still work.
        request = self._comm.Ibarrier()
        while not request.Test():
            time.sleep(POLL_SECONDS)
        return self._comm


def _attempted(step: Callable[[], Any]) -> tuple[Any, str | None]:
    """What it returned, or else the bad input that it met."""
    try:
        return step(), None
    except (InputError, OSError) as error:
        return None, str(error)


def _done(tasks: Iterable[Task]) -> list[Any]:
    return [task() for task in tasks]
