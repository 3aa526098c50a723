"""Log probabilities that stay finite, with finite gradients, where a probability is exactly 0."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

#: Stands for log 0. Being finite, it gives 0 · log 0 = 0, and a row of zeros normalises without NaN.
LOG_ZERO = -1e30
#: Anything below this is log 0, perhaps scaled by a small alpha or faded by a discount.
IMPOSSIBLE = -1e20


def safe_log(value: ArrayLike) -> Array:
    """Log, with `LOG_ZERO` at 0. A negative value still gives NaN, so that it is noticed."""
    zero = jnp.equal(value, 0)
    return jnp.where(zero, LOG_ZERO, jnp.log(jnp.where(zero, 1.0, value)))


def floored(log_value: ArrayLike) -> Array:
    return jnp.maximum(log_value, LOG_ZERO)


def from_best(log_values: Array, axis: int) -> Array:
    """Shift the best option to 0, before a large factor or a small term can round the others away."""
    log_values = floored(log_values)
    return log_values - jax.lax.stop_gradient(log_values.max(axis, keepdims=True))


def along(values: ArrayLike, axis: int, like: Array) -> Array:
    """A vector laid along one axis of `like`."""
    return jnp.reshape(values, [-1 if each == axis else 1 for each in range(like.ndim)])


def dot(left: ArrayLike, right: ArrayLike) -> Array:
    """Contract `left`'s last axis with `right`'s first, at full precision on GPUs and TPUs too."""
    return jnp.tensordot(left, right, 1, precision=jax.lax.Precision.HIGHEST)
