"""rsa_jax against each peer at its best plan, on the same job and the whole machine."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from harness import agreement
from harness.machine import accelerated, lanes, memo_recursion
from harness.rows import Row, warm_row
from harness.timing import first_and_warm, once, quickest
from harness.workload import Workload
from peers import tables, with_jax, with_numpy
from peers.plans import Job, Plan, plans
from rsa_jax.runner.devices import usable_cores

#: Chunks for each core in the trial of a plan.
PILOT_CHUNKS = 2
#: Runs for each setting where a grid is checked setting by setting.
SPOT_RUNS = 2000
#: Above this sharpness float32 splits true ties unevenly, and each program in its own way.
SPOT_LIMIT = 256


class Peer(NamedTuple):
    name: str
    curves: Callable[[Plan, Job], np.ndarray]
    #: The numbers of weights in a chunk that are worth trying.
    sizes: list[int]
    compiled: bool


def numpy_peer(job: Job) -> Peer:
    # A particle brings its own tables, so fewer of them fit in a cache.
    powers = range(14, 17) if job.model.prior == "gaussian" else range(16, 20)
    return Peer("NumPy", partial(with_numpy.curves, usable_cores()), [2**power for power in powers], False)


def jax_peer() -> Peer:
    """memo only makes the tables, so where it is missing `jax.numpy` makes them for the same loop."""
    recursion = memo_recursion()
    name = "memo with `scan`" if recursion else "JAX with `scan`"
    # Each size is a compilation, and a CPU's time hardly depends on it while a chunk fits its cache.
    sizes = [2**23, 2**26] if accelerated() else [2**17]
    return Peer(name, partial(with_jax.curves, recursion or tables.recursion, lanes()), sizes, True)


def best_plan(peer: Peer, job: Job) -> Plan:
    """The quickest plan, left warm. A compiled peer is tried on the whole job, since its shapes are fixed."""
    candidates, pilot = plans(job, peer.sizes), job
    if not peer.compiled:
        chunks, largest = PILOT_CHUNKS * usable_cores(), candidates[-1]
        pilot = job.part(slice(chunks * largest.settings), min(job.runs, chunks * largest.runs))
    for plan in candidates if peer.compiled else candidates[:1]:
        peer.curves(plan, pilot)
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda plan: once(partial(peer.curves, plan, pilot)).seconds)


def spot_checks(workload: Workload, plan_of: dict[str, Plan], peers: list[Peer]) -> None:
    """Compare the corners of a grid one by one, with enough runs to see a small error."""
    corners = {}
    for name, values in workload.grid.items():
        usable = [value for value in values if value <= SPOT_LIMIT]
        corners[name] = sorted({min(usable), max(usable)})
    spots = replace(workload, grid=corners)
    spots = replace(spots, runs=min(SPOT_RUNS, workload.runs * len(workload.settings) // len(spots.settings)))
    summary = spots.summary()
    for peer in peers:
        agreement.check(peer.name, summary, peer.curves(plan_of[peer.name], spots.job), spots.runs)


def race(workload: Workload, algorithm: str, peer_runs: int | None = None) -> Row:
    """`peer_runs` lets slow peers play fewer runs; their time is then scaled up, and the row says so."""
    first, ours = first_and_warm(workload.summary)
    job = workload.job._replace(runs=peer_runs or workload.runs)
    peers = [numpy_peer(job)] if job.model.prior == "gaussian" else [numpy_peer(job), jax_peer()]
    plan_of, seconds = {}, {}
    for peer in peers:
        plan_of[peer.name] = best_plan(peer, job)
        timing = quickest(partial(peer.curves, plan_of[peer.name], job))
        agreement.check(peer.name, ours.value, timing.value, job.runs, pooled=True)
        seconds[peer.name] = timing.seconds * workload.runs / job.runs
    if workload.grid:
        spot_checks(workload, plan_of, peers)
    notes = [f"{name} {each:.3g} s ({plan_of[name]})" for name, each in seconds.items()]
    if job.runs != workload.runs:
        notes.append(f"scaled from {job.runs:,} runs")
    best = min(seconds, key=seconds.__getitem__)
    measured = warm_row(str(workload), first, ours, note="; ".join(notes))
    return measured.beside(best, seconds[best], algorithm).faster(2)
