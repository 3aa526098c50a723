"""The Gaussian hierarchy: `community` and `tangrams`, beside a particle filter and SVI."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

import rsa_jax
from harness.agreement import DisagreementError
from harness.machine import lanes
from harness.racing import race
from harness.rows import Bench, Row, row
from harness.timing import command, first_and_warm, once
from harness.workload import Workload
from peers.filtering import PARTICLES
from peers.model import F
from peers.with_numpyro import Learner

#: More draws would sharpen the loop's choices, but they would add half again to its time.
AUTHORS_STEPS, COMMUNITY_DRAWS = 4000, 1000
#: The steps are the default of rsa_jax's own `svi`, which is warm-started too.
TANGRAMS_STEPS, TANGRAMS_DRAWS = 1000, 512
#: A mean-field guide is approximate, so its listener is held only this near to rsa_jax's. One that learnt
#: nothing would be 0.5 or more away.
MEAN_FIELD_GAP = 0.2
COMPILING = "/jax/core/compile/"


def community(bench: Bench) -> Iterator[Row]:
    """`community` beside a particle filter for each agent."""
    workload = Workload("community", bench.size(1000, 64))
    raced = race(workload, "yes: agents share the tables of a bank", bench.size(256, 16))
    yield raced._replace(note=f"{raced.note}; {PARTICLES:,} particles an agent, and no post-test")


def svi(bench: Bench) -> Iterator[Row]:
    """`community` by `auto`, beside our `svi` engine and a NumPyro loop at the authors' 4,000 steps."""
    workload, steps = Workload("community", bench.size(1000, 64)), bench.size(AUTHORS_STEPS, 200)
    auto = first_and_warm(workload.summary)[1]
    ours = row(str(workload), "Python, warm", auto)
    algorithm = "yes: a bank needs no optimisation"
    one = _cpu_but_compiling(Workload("community", 1, {"inference": "svi", "effort": steps}))
    note = f"{one:.1f} CPU-s for one network, compiling apart; the ratio is of CPU times"
    seconds = auto.seconds * one * workload.runs / auto.cpu
    yield ours._replace(note=note).beside(f"`svi`, {steps:,} steps", seconds, algorithm).faster(300)
    yield _beside_numpyro(ours, workload, Learner(workload.job, steps, COMMUNITY_DRAWS), algorithm)


def _cpu_but_compiling(workload: Workload) -> float:
    """From one call, since a second would take half a minute."""
    spans: list[tuple[float, float]] = []

    def listen(event: str, start: float, end: float, **_: Any) -> None:
        if event.startswith(COMPILING):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(listen)
    try:
        timing = once(workload.summary)
    finally:
        jax.monitoring.unregister_event_time_span_listener(listen)
    # Spans nest, so their union is taken. Counting at most one core can only flatter `svi`.
    compiling, reached = 0.0, 0.0
    for start, end in sorted(spans):
        compiling, reached = compiling + max(0, end - max(start, reached)), max(reached, end)
    return (timing.seconds - compiling) * min(1, timing.cpu / timing.seconds)


def tangrams(bench: Bench) -> Iterator[Row]:
    """`tangrams` as a whole process, beside a NumPyro loop, and `community-tangrams`."""
    tiny = {"objects": 3, "words": 6, "blocks": 1, "effort": 256}
    workload = Workload("tangrams", bench.size(200, 2), bench.size({}, tiny))
    timing = command(*workload.arguments)
    ours = row(str(workload), "command, cold", timing)
    yield ours.within(60).under(4)
    learner = Learner(workload.job, bench.size(TANGRAMS_STEPS, 200), TANGRAMS_DRAWS)
    yield _beside_numpyro(ours, workload, learner, "yes: another kind of inference").faster(20)
    network = Workload("community-tangrams", bench.size(4, 2), bench.size({}, tiny))
    yield row(str(network), "command, cold", command(*network.arguments))


def _beside_numpyro(ours: Row, workload: Workload, learner: Learner, algorithm: str) -> Row:
    gap, runs = listener_gap(learner, workload), lanes()
    seconds = once(partial(learner.curves, runs, runs)).seconds * workload.runs / runs
    note = (
        f"the loop, warm, is scaled from {runs} run{'s' * (runs > 1)}, too few to compare curves; "
        f"after a fixed history its listener is within {gap:.2f} of ours"
    )
    return ours._replace(note=note).beside(f"NumPyro, {learner.steps:,} steps", seconds, algorithm)


def listener_gap(learner: Learner, workload: Workload) -> float:
    """Compare listeners who have heard two words used against their leanings. This also compiles the loop."""
    heard = [(0, 1), (2, 0)] * 2
    state, counts = learner.start, np.zeros(learner.shape, F)
    for word, target in heard:
        counts[0, 0, word, target] += 1
        state = learner.refit(state, counts.copy())
    history = pd.DataFrame(
        [
            {"role": "listener", "utterance": f"w{word + 1}", "target": f"o{target + 1}"}
            for word, target in heard
        ]
    )
    ours = rsa_jax.predict(workload.experiment, history).listener.to_numpy()
    gap = float(np.abs(ours - learner.choices(state, 0)[1]).max())
    if not gap <= MEAN_FIELD_GAP:
        raise DisagreementError(f"the NumPyro loop's listener differs from rsa_jax's by {gap:.2f}")
    return gap
