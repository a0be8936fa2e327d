"""The training loop of both networks: rounds of steps, validation, early stopping and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import Any

import torch
from torch import Tensor, nn

from ..job import Job

ROUND_STEPS = 100
CLIP_NORM = 1.0


@dataclass(frozen=True, eq=False)
class Course:
    """How one network trains. Random numbers come from torch's CPU generator.

    Training ends after `patience_rounds` in which the validation loss did not fall by `least_gain`.
    With `averaging`, the running mean of the weights is validated and kept, and gradients are clipped.
    `first_weights` are where training goes on from; they too must beat the untrained network.
    """

    network: nn.Module
    optimiser: torch.optim.Optimizer
    step_loss: Callable[[], Tensor]
    validation_loss: Callable[[Any], float]  # of a network like this one
    patience_rounds: int
    least_gain: float = 0.0
    learning_rate: Callable[[int], float] | None = None
    averaging: float | None = None
    first_weights: dict[str, Tensor] | None = None


def idle_rounds(losses: list[float], least_gain: float) -> int:
    """How many rounds have passed since the last that gained enough."""
    mark, idle = inf, 0
    for loss in losses:
        mark, idle = (loss, 0) if loss < mark - least_gain else (mark, idle + 1)
    return idle


def run_course(
    course: Course, max_rounds: int | None, max_minutes: float | None, job: Job
) -> tuple[list[float], float]:
    """Train in place, and leave the network as it was at its lowest validation loss.

    Returns the validation losses, untrained and after each round, and the seconds that the rounds took.
    """
    network, optimiser = course.network, course.optimiser
    judged = deepcopy(network) if course.averaging else network
    losses: list[float] = []
    best: dict[str, Tensor] = {}
    done, seconds, budget = 0, 0.0, 60 * (max_minutes or inf)

    def validate() -> None:
        with torch.no_grad():
            losses.append(course.validation_loss(judged.eval()))
        if losses[-1] == min(losses):
            best.update({name: value.clone() for name, value in judged.state_dict().items()})

    if state := job.checkpoints.get("round"):
        network.load_state_dict(state["network"])
        judged.load_state_dict(state["judged"] or state["network"])
        optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(enumerate(state["optimiser"]))})
        torch.set_rng_state(state["random"])
        losses, best, done, seconds = (state[name] for name in ("losses", "best", "done", "seconds"))
        job.notify(f"Going on from round {done} of an earlier job.")
    else:
        validate()
        if course.first_weights is not None:
            network.load_state_dict(course.first_weights)
            judged.load_state_dict(course.first_weights)
            validate()
    rounds = count(done) if max_rounds is None else range(done, max_rounds)
    for number in job.progress(
        rounds, "training", "round", None if max_rounds is None else max_rounds - done
    ):
        if seconds >= budget or idle_rounds(losses, course.least_gain) >= course.patience_rounds:
            break
        began = time.monotonic() - seconds
        network.train()
        for step in range(number * ROUND_STEPS, (number + 1) * ROUND_STEPS):
            _step(course, judged, step)
            if time.monotonic() - began >= budget:
                break
        validate()
        seconds = time.monotonic() - began
        state = {
            "network": network.state_dict(),
            "judged": judged.state_dict() if course.averaging else None,
            "optimiser": [value for _, value in sorted(optimiser.state_dict()["state"].items())],
            "random": torch.get_rng_state(),
        }
        job.checkpoints.put(
            "round", state | {"losses": losses, "best": best, "done": number + 1, "seconds": seconds}
        )
    network.load_state_dict(best)
    return losses, seconds


def _step(course: Course, average: nn.Module, step: int) -> None:
    if course.learning_rate:
        course.optimiser.param_groups[0]["lr"] = course.learning_rate(step)
    course.optimiser.zero_grad()
    course.step_loss().backward()
    if course.averaging:
        nn.utils.clip_grad_norm_(course.network.parameters(), CLIP_NORM, foreach=True)
    course.optimiser.step()
    if course.averaging:
        with torch.no_grad():
            for mean, weight in zip(average.parameters(), course.network.parameters()):
                mean.lerp_(weight, 1 - course.averaging)
