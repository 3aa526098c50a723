"""Drawing weighted samples again, so that they count equally."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int


def systematic(weights: Float[Array, " sample"], count: int, uniform: Array) -> Int[Array, " count"]:
    """Evenly spaced draws, which leave equally weighted samples as they are."""
    # In whole numbers, so that rounding never draws a sample of no weight.
    total = jnp.cumsum((weights * (2**30 / weights.sum())).astype(jnp.int32))
    ends = jnp.floor(total * (count / total[-1]) + 0.99 * uniform).astype(int)
    ends = jnp.where(total == total[-1], count, ends)
    return jnp.cumsum(jnp.zeros(count, int).at[ends[:-1]].add(1, mode="drop"))
