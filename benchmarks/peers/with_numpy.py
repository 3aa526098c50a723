"""Chunked float32 NumPy, in a process for each core."""

import multiprocessing
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import numpy as np

from peers.game import dice_shape, play
from peers.model import F
from peers.plans import Job, Plan
from peers.tables import recursion

#: One BLAS thread for each process, and a heap that keeps freed chunks instead of faulting them in again.
WORKER_ENVIRONMENT = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
WORKER_ENVIRONMENT |= {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}


def loop(step: Callable[[Any, Any], tuple[Any, np.ndarray]], carry: Any, inputs: Any) -> tuple[Any, Any]:
    outputs = []
    for each in zip(*inputs, strict=True):
        carry, output = step(carry, each)
        outputs.append(output)
    return carry, np.stack(outputs)


def totals(plan: Plan, job: Job, seed: int) -> np.ndarray:
    """The sums over the job's runs, on one core."""
    model, generator, rows = job.model, np.random.default_rng(seed), []
    for first in range(0, job.settings, plan.settings):
        numbers = job.part(slice(first, first + plan.settings), job.runs).numbers
        belief, total = plan.belief(np, model, numbers, recursion), 0
        for start in range(0, job.runs, plan.runs):
            runs = min(plan.runs, job.runs - start)
            dice = generator.random(dice_shape(model, runs), F)
            total += play(np, loop, model, numbers, belief, dice, np.ones(runs, F)).astype(float)
        rows.append(total)
    return np.concatenate(rows)


@cache
def workers(cores: int) -> ProcessPoolExecutor:
    """Processes, since threads would queue for the interpreter between small arrays."""
    return ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"))


def on_each_core(cores: int, work: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    with patch.dict(os.environ, WORKER_ENVIRONMENT):  # Workers start when they are first needed.
        return list(workers(cores).map(work, *arguments))


def curves(cores: int, plan: Plan, job: Job) -> np.ndarray:
    """Mean length and accuracy as [setting, measure, block of the run]."""
    by_setting = job.settings >= cores
    if by_setting:
        parts = [job.part(own, job.runs) for own in np.array_split(np.arange(job.settings), cores)]
    else:
        parts = [job._replace(runs=len(range(core, job.runs, cores))) for core in range(min(cores, job.runs))]
    sums = on_each_core(cores, partial(totals, plan), parts, range(cores))
    return (np.concatenate(sums) if by_setting else sum(sums)) / job.runs
