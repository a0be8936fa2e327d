"""The training loop of both networks: rounds of steps, validation, early stopping and checkpoints."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ...core.job import Job

ROUND_STEPS = 100
CLIP_NORM = 1.0


@dataclass(frozen=True, eq=False)
class TrainingPlan:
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
    scheduler: LRScheduler | None = None
    averaging: float | None = None
    first_weights: dict[str, Tensor] | None = None


def idle_rounds(losses: list[float], least_gain: float) -> int:
    """How many rounds have passed since the last that gained enough."""
    mark, idle = inf, 0
    for loss in losses:
        mark, idle = (loss, 0) if loss < mark - least_gain else (mark, idle + 1)
    return idle


def run_training(
    plan: TrainingPlan, max_rounds: int | None, max_minutes: float | None, job: Job
) -> tuple[list[float], float]:
    """Train in place, and leave the network as it was at its lowest validation loss.

    Returns the validation losses, untrained and after each round, and the seconds that the rounds took.
    """
    network, optimiser = plan.network, plan.optimiser
    average = None
    if plan.averaging:
        average = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(plan.averaging))
        average.update_parameters(network)  # the first call only copies, so the mean starts from here
    judged = average.module if average else network
    losses: list[float] = []
    best: dict[str, Tensor] = {}
    done, seconds, budget = 0, 0.0, 60 * (max_minutes or inf)

    def validate() -> None:
        with torch.no_grad():
            losses.append(plan.validation_loss(judged.eval()))
        if losses[-1] == min(losses):
            best.update({name: value.clone() for name, value in judged.state_dict().items()})

    if state := job.checkpoints.get("round"):
        network.load_state_dict(state["network"])
        judged.load_state_dict(state["judged"] or state["network"])
        optimiser.load_state_dict(state["optimiser"])
        if plan.scheduler:
            plan.scheduler.load_state_dict(state["scheduler"])
        torch.set_rng_state(state["random"])
        losses, best, done, seconds = (state[name] for name in ("losses", "best", "done", "seconds"))
        job.notify(f"Going on from round {done} of an earlier job.")
    else:
        validate()
        if plan.first_weights is not None:
            network.load_state_dict(plan.first_weights)
            judged.load_state_dict(plan.first_weights)
            validate()
    rounds = count(done) if max_rounds is None else range(done, max_rounds)
    for number in job.progress(
        rounds, "training", "round", None if max_rounds is None else max_rounds - done
    ):
        if seconds >= budget or idle_rounds(losses, plan.least_gain) >= plan.patience_rounds:
            break
        began = time.monotonic() - seconds
        network.train()
        for _ in range(ROUND_STEPS):
            _step(plan, average)
            if time.monotonic() - began >= budget:
                break
        validate()
        seconds = time.monotonic() - began
        state = {
            "network": network.state_dict(),
            "judged": judged.state_dict() if plan.averaging else None,
            "optimiser": optimiser.state_dict(),
            "scheduler": plan.scheduler and plan.scheduler.state_dict(),
            "random": torch.get_rng_state(),
        }
        job.checkpoints.put(
            "round", state | {"losses": losses, "best": best, "done": number + 1, "seconds": seconds}
        )
    network.load_state_dict(best)
    return losses, seconds


def _step(plan: TrainingPlan, average: AveragedModel | None) -> None:
    plan.optimiser.zero_grad()
    plan.step_loss().backward()
    if average:
        nn.utils.clip_grad_norm_(plan.network.parameters(), CLIP_NORM, foreach=True)
    plan.optimiser.step()
    if plan.scheduler:
        plan.scheduler.step()
    if average:
        average.update_parameters(plan.network)
