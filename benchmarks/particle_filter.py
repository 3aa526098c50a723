"""`community` after its first episode, by a filter for each agent. It shares no code with the package.

A particle is the sum of past partners' lexicons. The upper levels are integrated out, since
drawing them only once leaves a few distinct values after a surprising episode.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

Numbers = dict[str, np.float32]
LENGTHS = np.array([1, 1, 1, 1, 2, 2])
LEANS = np.array([[1, -1], [1, -1], [-1, 1], [-1, 1]])[..., None]
#: The pairs of the second and third episodes. Those of the first are agents 0 and 1, and 2 and 3.
LATER_PAIRS = np.array([[[0, 2], [1, 3]], [[0, 3], [1, 2]]])
BLOCKS, TRIALS = 4, 8
product = partial(jnp.matmul, precision="highest")


class Particles(NamedTuple):
    """One agent's, on the last axis. A particle's log weight is the sum of the last two."""

    total: jax.Array
    evidence: jax.Array
    #: What undoes the chance with which it was drawn again. Unlike evidence, this never fades.
    correction: jax.Array


def side_and_target(trial: int) -> tuple[int, int]:
    return trial // 2 % 2, trial % 2


def tables(lexicons: jax.Array, p: Numbers) -> tuple[jax.Array, jax.Array]:
    """log S1 and log L1, by utterance, object and particle."""
    both = jnp.minimum(jax.nn.log_sigmoid(lexicons[::2]) + jax.nn.log_sigmoid(lexicons[1::2]), -1e-30)
    literal = jax.nn.log_softmax(jnp.concatenate([lexicons, both - jnp.log(-jnp.expm1(both))]), axis=1)
    speaker = jax.nn.log_softmax(p["alpha"] * literal - p["cost_weight"] * LENGTHS[:, None, None], axis=0)
    return speaker, jax.nn.log_softmax(speaker, axis=1)


def expected(values: jax.Array, agent: Particles) -> jax.Array:
    return (values * jax.nn.softmax(agent.evidence + agent.correction)).sum(axis=-1)


def stranger(
    p: Numbers, total: jax.Array, met: jax.Array, key: jax.Array, in_group: bool = True
) -> jax.Array:
    """Draw a new partner's deviations from the prior mean, given the `total` of those `met` so far."""
    population, community, partner = (
        p[f"{level}_sd"] ** 2 for level in ("population", "community", "partner")
    )
    shared = population + community if in_group else population
    gain = shared / jnp.maximum(met * (population + community) + partner, 1e-30) * (met > 0)
    variance = jnp.maximum(population + community + partner - met * gain * shared, 0)
    return gain * total + jnp.sqrt(variance) * jax.random.normal(key, total.shape)


def after_first_meeting(size: int, p: Numbers, counts: jax.Array, key: jax.Array) -> Particles:
    deviations = stranger(p, jnp.zeros((4, 2, size)), 0, key)
    evidence = (counts[..., None] * jnp.stack(tables(p["bias"] * LEANS + deviations, p))).sum(axis=(0, 1, 2))
    return Particles(deviations, evidence, jnp.zeros(size))


def resample(p: Numbers, agent: Particles, key: jax.Array) -> Particles:
    """Draw particles for the belief as it is, and as it will be while its evidence fades."""
    size, fades = len(agent.evidence), p["discount"] ** (TRIALS * jnp.array([0, 0.5, 1, 2]))
    chances = jax.nn.softmax(agent.correction + fades[:, None] * agent.evidence).mean(axis=0)
    # In whole numbers, so that rounding never draws a particle of no chance.
    ends = jnp.cumsum((chances * 2**30).astype(jnp.int32))
    spokes = (jnp.arange(size) + jax.random.uniform(key)) * (ends[-1] / size)
    kept = jnp.searchsorted(ends, jnp.minimum(spokes.astype(jnp.int32), ends[-1] - 1), side="right")
    correction = agent.correction - jnp.log(chances)
    return Particles(agent.total[..., kept], agent.evidence[kept], correction[kept])


def meeting(p: Numbers, met: jax.Array, pair: Particles, key: jax.Array) -> tuple[Particles, jax.Array]:
    """The two agents after one episode, and each block's length and accuracy."""
    resampling, drawing, choosing = jax.random.split(key, 3)
    pair = jax.vmap(partial(resample, p))(pair, jax.random.split(resampling))
    deviations = stranger(p, pair.total, met, drawing)
    speakers, listeners = jax.vmap(tables, (0, None))(p["bias"] * LEANS + deviations, p)
    agents = [Particles(*each) for each in zip(pair.total + deviations, *pair[1:], strict=True)]
    trials = []
    for trial, (say, choose) in enumerate(jax.random.split(choosing, (TRIALS, 2))):
        side, target = side_and_target(trial)
        informativity = expected(listeners[side, :, target], agents[side])
        utilities = p["alpha"] * informativity - p["cost_weight"] * LENGTHS
        utterance = jax.random.categorical(say, utilities)
        chances = expected(jnp.exp(listeners[1 - side, utterance]), agents[1 - side])
        response = jax.random.categorical(choose, jnp.log(chances))
        seen = {side: listeners[side, utterance, response], 1 - side: speakers[1 - side, utterance, target]}
        agents = [
            agent._replace(evidence=p["discount"] * (agent.evidence + seen[place]))
            for place, agent in enumerate(agents)
        ]
        trials.append([(jax.nn.softmax(utilities) * LENGTHS).sum(), chances[target]])
    pair = jax.tree.map(lambda *each: jnp.stack(each), *agents)
    return pair, jnp.array(trials).reshape(BLOCKS, -1, 2).mean(axis=1)


def length_for_stranger(p: Numbers, in_group: bool, agent: Particles, key: jax.Array) -> jax.Array:
    listener = tables(p["bias"] * LEANS + stranger(p, agent.total, 3, key, in_group), p)[1]
    utilities = p["alpha"] * expected(listener, agent) - p["cost_weight"] * LENGTHS[:, None]
    return (jax.nn.softmax(utilities, axis=0) * LENGTHS[:, None]).sum(axis=0).mean()


def network(size: int, p: Numbers, counts: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Length and accuracy by later episode and block; and the in-group and the out-group length."""

    def episode(agents: Particles, inputs: tuple) -> tuple[Particles, jax.Array]:
        met, pairs, key = inputs
        seated = jax.tree.map(lambda each: each[pairs], agents)
        after, blocks = jax.vmap(partial(meeting, p, met))(seated, jax.random.split(key))
        back = jnp.argsort(pairs.ravel())
        return jax.tree.map(lambda each: jax.lax.collapse(each, 0, 2)[back], after), blocks.mean(axis=0)

    first, later, last = jax.random.split(key, (3, 4))
    agents = jax.vmap(partial(after_first_meeting, size, p))(counts, first)
    agents, blocks = jax.lax.scan(episode, agents, (jnp.arange(1, 3), LATER_PAIRS, later[:2]))
    lengths = [jax.vmap(partial(length_for_stranger, p, own))(agents, last).mean() for own in (True, False)]
    return blocks, jnp.array(lengths)


@partial(jax.jit, static_argnums=(0, 1))
def networks(size: int, at_once: int, p: Numbers, counts: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`network` for each four agents' counts from their first meetings."""
    keys = jax.random.split(jax.random.key(100), len(counts))
    return jax.lax.map(lambda each: network(size, p, *each), (counts, keys), batch_size=at_once)
