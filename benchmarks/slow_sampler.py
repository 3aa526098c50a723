"""One agent's belief in the 2021 model, at any size, by NUTS. It shares no code with the package."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.infer.hmc import hmc


def tables(lexicon: jax.Array, p: dict) -> tuple[jax.Array, jax.Array]:
    """log S1 and log L1. Words 2k and 2k + 1 lean to object k, and make its conjunction."""
    both = jnp.minimum(jax.nn.log_sigmoid(lexicon).reshape(-1, 2, lexicon.shape[1]).sum(axis=1), -1e-30)
    literal = jax.nn.log_softmax(jnp.concatenate([lexicon, both - jnp.log(-jnp.expm1(both))]), axis=1)
    lengths = np.repeat([1, 2], [len(lexicon), len(both)])[:, None]
    speaker = jax.nn.log_softmax(p["alpha"] * literal - p["cost_weight"] * lengths, axis=0)
    return speaker, jax.nn.log_softmax(speaker, axis=1)


@partial(jax.jit, static_argnums=0)
def chain(samples: int, p: dict, counts: jax.Array, key: jax.Array) -> jax.Array:
    """E[L1] for the last partner. `counts` is by partner, role (listener first), utterance and object."""
    partners, objects = len(counts), counts.shape[-1]
    mean = p["bias"] * np.where(np.arange(2 * objects)[:, None] // 2 == np.arange(objects), 1, -1)
    shared = p["population_sd"] ** 2 + p["community_sd"] ** 2
    root = jnp.linalg.cholesky(shared + p["partner_sd"] ** 2 * jnp.eye(partners))

    def every_table(scores: jax.Array) -> jax.Array:
        return jnp.stack(jax.vmap(tables, (0, None))(mean + jnp.tensordot(root, scores, 1), p), axis=1)

    start, step = hmc(lambda scores: jnp.square(scores).sum() / 2 - (counts * every_table(scores)).sum())
    keys, warmup = jax.random.split(key), 400
    state = start(jax.random.normal(keys[0], (partners, *mean.shape)), warmup, rng_key=keys[1])

    def draw(state: tuple, _: None) -> tuple[tuple, jax.Array]:
        state = step(state)
        return state, jnp.exp(every_table(state.z)[-1, 1])

    return jax.lax.scan(draw, state, length=warmup + samples)[1][warmup:].mean(axis=0)


def listener(p: dict, history: pd.DataFrame, like: pd.DataFrame, chains: int = 8) -> np.ndarray:
    """Each chain's table of the listener's probabilities, with the rows and columns of `like`."""
    partners = history["partner"].factorize()[0]
    counts = np.zeros((partners.max() + 1, 2, *like.shape), np.float32)
    spoke = (history["role"] == "speaker").to_numpy()
    seen = like.columns.get_indexer(np.where(spoke, history["response"], history["target"]))
    np.add.at(counts, (partners, spoke.astype(int), like.index.get_indexer(history["utterance"]), seen), 1)
    return np.array([chain(2000, p, counts, jax.random.key(seed)) for seed in range(chains)])
