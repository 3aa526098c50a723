"""`community`'s first episode, by plain Monte Carlo. It shares no code with the package.

All first meetings begin alike, so agents with the same history pool their lexicons. The near-ties that many
runs stand at are then decided on hundreds of millions of them.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from particle_filter import BLOCKS, LEANS, LENGTHS, Numbers, product, side_and_target, tables
from scipy.special import softmax

HISTORIES_AT_ONCE = 64


@partial(jax.jit, static_argnums=0)
def chunk_sums(size: int, p: Numbers, counts: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Each history's greatest log weight, and relative to it the weighted sums of log L1, of L1 and of 1."""
    sd = jnp.sqrt(p["population_sd"] ** 2 + p["community_sd"] ** 2 + p["partner_sd"] ** 2)
    lexicons = p["bias"] * LEANS + sd * jax.random.normal(key, (4, 2, size))
    speaker, listener = (each.reshape(12, size) for each in tables(lexicons, p))
    evidence = product(counts.reshape(-1, 24), jnp.concatenate([speaker, listener]))
    best = evidence.max(axis=1, keepdims=True)
    values = jnp.concatenate([listener, jnp.exp(listener), jnp.ones((1, size))])
    return best, product(jnp.exp(evidence - best), values.T)


def expectations(p: Numbers, counts: np.ndarray, lexicons_each: int, key: jax.Array) -> np.ndarray:
    """E[log L1] and E[L1] for each agent's counts, as [agent, 2, utterance, object]."""
    histories, which, agents = np.unique(counts, axis=0, return_inverse=True, return_counts=True)
    size = 2**14 if jax.default_backend() == "cpu" else 2**22
    means, commonest = np.zeros((len(histories), 24)), np.argsort(-agents)
    for start in range(0, len(histories), HISTORIES_AT_ONCE):
        some = np.resize(commonest[start : start + HISTORIES_AT_ONCE], HISTORIES_AT_ONCE)
        keys = jax.random.split(jax.random.fold_in(key, start), -(-agents[some[0]] * lexicons_each // size))
        given = jax.device_put((p, histories[some]))
        parts = jax.device_get([chunk_sums(size, *given, own) for own in keys])
        best, sums = (np.array(each, float) for each in zip(*parts, strict=True))
        sums = (softmax(best, axis=0) * sums).sum(axis=0)
        means[some] = sums[:, :-1] / sums[:, -1:]
    return means[which].reshape(-1, 2, 6, 2)


def play(p: Numbers, pairs: int, lexicons_each: int, blocks: int = BLOCKS) -> tuple[np.ndarray, np.ndarray]:
    """Agents' faded counts by role, utterance and object; and each pair's length and accuracy by block."""
    counts, every, trials = np.zeros((pairs, 2, 2, 6, 2), np.float32), np.arange(pairs), []
    random = np.random.default_rng(1)
    for trial in range(2 * blocks):
        side, target = side_and_target(trial)
        beliefs = expectations(p, counts.reshape(-1, 2, 6, 2), lexicons_each, jax.random.key(trial))
        speaker, listener = beliefs[side::2], beliefs[1 - side :: 2]
        utilities = p["alpha"] * speaker[:, 0, :, target] - p["cost_weight"] * LENGTHS
        utterance = (utilities + random.gumbel(size=utilities.shape)).argmax(axis=1)
        chances = listener[every, 1, utterance]
        response = (random.random(pairs) < chances[:, 1]).astype(int)
        counts[every, side, 1, utterance, response] += 1
        counts[every, 1 - side, 0, utterance, target] += 1
        counts *= p["discount"]
        trials.append([softmax(utilities, axis=1) @ LENGTHS, chances[:, target]])
    return counts, np.transpose(trials, (2, 0, 1)).reshape(pairs, blocks, -1, 2).mean(axis=2)
