"""The lengths of `community`'s first blocks, by plain Monte Carlo. It shares no code with the package.

All first meetings begin alike, so their few distinct beliefs can each afford many millions of lexicons.
"""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
from particle_filter import DEFAULTS, LEANS, LENGTHS, tables
from scipy.special import softmax

CHUNK, LEAST_CHANCE = 2**14, 1e-4
#: An agent's observations in order: whether it spoke, the utterance, and the response or else the target.
History = tuple[tuple[int, int, int], ...]


@jax.jit
def expectations(p: dict, counts: jax.Array, chunks: int) -> jax.Array:
    """E[log L1] and E[L1] under each row of `counts`, as [belief, 2, utterance, object]."""
    sd = jnp.sqrt(p["population_sd"] ** 2 + p["community_sd"] ** 2 + p["partner_sd"] ** 2)

    def add(number: jax.Array, sums: jax.Array) -> jax.Array:
        noise = jax.random.normal(jax.random.fold_in(jax.random.key(2), number), (4, 2, CHUNK))
        speaker, listener = (each.reshape(12, CHUNK) for each in tables(p["bias"] * LEANS + sd * noise, p))
        weights = jnp.exp(counts @ jnp.concatenate([speaker, listener]))
        return sums + weights @ jnp.concatenate([listener, jnp.exp(listener), jnp.ones((1, CHUNK))]).T

    sums = jax.lax.fori_loop(0, chunks, add, jnp.zeros((len(counts), 25)))
    return (sums[:, :-1] / sums[:, -1:]).reshape(-1, 2, 6, 2)


def lengths(blocks: int, lexicons: int, **changes: float) -> np.ndarray:
    p = {name: np.float32(value) for name, value in (DEFAULTS | changes).items()}
    pairs: dict[tuple[History, History], float] = {((), ()): 1.0}
    curve = []
    for trial in range(2 * blocks):
        side, target = trial // 2 % 2, trial % 2
        histories = sorted({history for pair in pairs for history in pair})
        counts = np.zeros((len(histories), 2, 6, 2), np.float32)
        for row, history in enumerate(histories):
            for age, seen in enumerate(reversed(history), 1):
                counts[row, *seen] += p["discount"] ** age
        found = np.array(expectations(p, counts.reshape(-1, 24), lexicons // CHUNK), float)
        belief = dict(zip(histories, found, strict=True))
        following: Counter = Counter()
        for pair, chance in pairs.items():
            speaker, listener = pair[side], pair[1 - side]
            speaking = softmax(p["alpha"] * belief[speaker][0, :, target] - p["cost_weight"] * LENGTHS)
            for (said, chosen), share in np.ndenumerate(speaking[:, None] * belief[listener][1]):
                after = (*speaker, (1, said, chosen)), (*listener, (0, said, target))
                following[after[::-1] if side else after] += chance * share
        said_lengths = [LENGTHS[pair[0][-1][1]] for pair in following]
        curve.append(np.average(said_lengths, weights=list(following.values())))
        pairs = {pair: chance for pair, chance in following.items() if chance > LEAST_CHANCE}
    return np.reshape(curve, (blocks, 2)).mean(axis=1)
