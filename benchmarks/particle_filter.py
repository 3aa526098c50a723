"""`community` by a particle filter for each agent. It shares no code with the package.

A particle is the sum of past partners' lexicons. The upper levels are integrated out, since
drawing them only once leaves a few distinct values after a surprising episode.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

LENGTHS = np.array([1, 1, 1, 1, 2, 2])
LEANS = np.array([[1, -1], [1, -1], [-1, 1], [-1, 1]])[..., None]
PAIRS = np.array([[[0, 1], [2, 3]], [[0, 2], [1, 3]], [[0, 3], [1, 2]]])
DEFAULTS = {"alpha": 12, "cost_weight": 7, "bias": 0.1, "discount": 1} | dict.fromkeys(
    ("population_sd", "community_sd", "partner_sd"), 1
)


def tables(lexicons: jax.Array, p: dict) -> tuple[jax.Array, jax.Array]:
    """log S1 and log L1, by utterance, object and particle."""
    both = jnp.minimum(jax.nn.log_sigmoid(lexicons[::2]) + jax.nn.log_sigmoid(lexicons[1::2]), -1e-30)
    literal = jax.nn.log_softmax(jnp.concatenate([lexicons, both - jnp.log(-jnp.expm1(both))]), axis=1)
    speaker = jax.nn.log_softmax(p["alpha"] * literal - p["cost_weight"] * LENGTHS[:, None, None], axis=0)
    return speaker, jax.nn.log_softmax(speaker, axis=1)


def utilities(log_listener: jax.Array, evidence: jax.Array, p: dict) -> jax.Array:
    return (
        p["alpha"] * (log_listener * jax.nn.softmax(evidence)).sum(-1) - p["cost_weight"] * LENGTHS[:, None]
    )


def stranger(p: dict, total: jax.Array, met: jax.Array, key: jax.Array, in_group: bool = True) -> jax.Array:
    """Draw a new partner's deviations from the prior mean, given the `total` of those `met` so far."""
    population, community, partner = (
        p[f"{level}_sd"] ** 2 for level in ("population", "community", "partner")
    )
    shared = population + community if in_group else population
    gain = shared / jnp.maximum(met * (population + community) + partner, 1e-30) * (met > 0)
    variance = jnp.maximum(population + community + partner - met * gain * shared, 0)
    return gain * total + jnp.sqrt(variance) * jax.random.normal(key, total.shape)


def meeting(
    size: int, fades: bool, p: dict, met: jax.Array, agents: dict, key: jax.Array
) -> tuple[dict, jax.Array]:
    """One episode of one pair. `agents` has the two of them on its first axis."""
    keys = jax.random.split(key, 3)
    deviations = stranger(p, agents["total"], met, keys[0])
    speakers, listeners = jax.vmap(tables, (0, None))(p["bias"] * LEANS + deviations, p)

    def trial(evidence: jax.Array, inputs: tuple) -> tuple[jax.Array, jax.Array]:
        number, (say, choose) = inputs
        side, target = number // 2 % 2, number % 2
        utterance = jax.random.categorical(say, utilities(listeners[side], evidence[side], p)[:, target])
        chances = (jnp.exp(listeners[1 - side, utterance]) * jax.nn.softmax(evidence[1 - side])).sum(-1)
        response = jax.random.categorical(choose, jnp.log(chances))
        evidence = evidence.at[side].add(listeners[side, utterance, response])
        evidence = evidence.at[1 - side].add(speakers[1 - side, utterance, target])
        return p["discount"] * evidence, jnp.array([jnp.asarray(LENGTHS)[utterance], chances[target]])

    evidence, trials = jax.lax.scan(
        trial, agents["evidence"], (jnp.arange(8), jax.random.split(keys[1], (8, 2)))
    )
    agents = {"total": agents["total"] + deviations, "evidence": evidence}
    if not fades:  # Faded evidence needs the particles that resampling would drop.

        def resample(agent: dict, key: jax.Array) -> dict:
            spokes = (jnp.arange(size) + jax.random.uniform(key)) / size
            total = jnp.cumsum(jax.nn.softmax(agent["evidence"]))
            kept = jnp.searchsorted(total / total[-1], spokes).clip(max=size - 1)
            return jax.tree.map(lambda each: each[..., kept], agent) | {"evidence": jnp.zeros(size)}

        agents = jax.vmap(resample)(agents, jax.random.split(keys[2]))
    return agents, trials.reshape(4, 2, 2).mean(axis=1)


def network(size: int, fades: bool, p: dict, key: jax.Array) -> jax.Array:
    """Length and accuracy in each of the 12 blocks, then the in-group and the out-group length."""
    keys = jax.random.split(key)

    def episode(agents: dict, inputs: tuple) -> tuple[dict, jax.Array]:
        met, pairs, key = inputs
        seated = jax.tree.map(lambda each: each[pairs], agents)
        after, blocks = jax.vmap(partial(meeting, size, fades, p, met))(seated, jax.random.split(key))
        return jax.tree.map(lambda old, new: old.at[pairs].set(new), agents, after), blocks.mean(axis=0)

    agents = {"total": jnp.zeros((4, 4, 2, size)), "evidence": jnp.zeros((4, size))}
    agents, blocks = jax.lax.scan(episode, agents, (jnp.arange(3), PAIRS, jax.random.split(keys[0], 3)))

    def length(lexicons: jax.Array, evidence: jax.Array) -> jax.Array:
        chances = jax.nn.softmax(utilities(tables(lexicons, p)[1], evidence, p), axis=0)
        return (chances * LENGTHS[:, None]).sum(axis=0)

    lexicons = [p["bias"] * LEANS + stranger(p, agents["total"], 3, keys[1], own) for own in (True, False)]
    strangers = [jax.vmap(length)(each, agents["evidence"]).mean() for each in lexicons]
    return jnp.concatenate([blocks[..., 0].ravel(), blocks[..., 1].ravel(), jnp.array(strangers)])


@partial(jax.jit, static_argnums=(0, 1, 2))
def networks(size: int, fades: bool, at_once: int, p: dict, keys: jax.Array) -> jax.Array:
    return jax.lax.map(partial(network, size, fades, p), keys, batch_size=at_once)


def curves(runs: int, particles: int, **changes: float) -> np.ndarray:
    """A row of 26 values for each run."""
    p = {name: np.float32(value) for name, value in (DEFAULTS | changes).items()}
    at_once = 1 if jax.default_backend() == "cpu" else max(1, 2**22 // particles)
    keys = jax.random.split(jax.random.key(1), -(-runs // at_once) * at_once)
    return np.asarray(networks(particles, bool(p["discount"] < 1), at_once, p, keys))
