"""Drawing weighted samples again, so that they count equally."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int


def systematic(
    weights: Float[Array, " sample"], count: ArrayLike, uniform: Array, length: int
) -> Int[Array, " length"]:
    """`count` evenly spaced draws, padded to `length`. They leave equally weighted samples as they are.

    BlackJAX's takes up to twice as long, since it searches the cumulative weights for each draw.
    """
    # In whole numbers, so that rounding never draws a sample of no weight.
    total = jnp.cumsum((weights * (2**30 / weights.sum())).astype(jnp.int32))
    ends = jnp.floor(total * (count / total[-1]) + 0.99 * uniform).astype(int)
    ends = jnp.where(total == total[-1], count, ends)
    return jnp.cumsum(jnp.zeros(length, int).at[ends[:-1]].add(1, mode="drop"))
