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
    return jnp.where(jnp.less(log_value, LOG_ZERO), LOG_ZERO, log_value)


def from_best(log_values: Array, axis: int) -> Array:
    """Shift the best option to 0, before a large factor or a small term can round the others away."""
    return floored(log_values) - floored(jax.lax.stop_gradient(log_values).max(axis, keepdims=True))


def normalised(log_values: Array, axis: int) -> Array:
    """`log_softmax` that stays finite. Options that are all impossible come out equally likely."""
    shifted = from_best(log_values, axis)
    # The `where` changes no value. It keeps `exp` out of the CPU's kernel for sums, which does it slowly.
    values = jnp.where(shifted < IMPOSSIBLE, 0.0, jnp.exp(shifted))
    return floored(shifted - jnp.log(values.sum(axis, keepdims=True)))


def with_ties_kept(values: Array) -> Array:
    """Drop the last bits of a float64, in which two sums of the same terms differ by their order.

    A large alpha would turn that difference into a preference. A float32 has no bits to spare.
    """
    return jax.lax.reduce_precision(values, 11, 34) if values.dtype == jnp.float64 else values


def squared_norms(vectors: Array) -> Array:
    """Over the first axis."""
    return jnp.square(vectors).sum(axis=0)


def along(values: ArrayLike, axis: int, like: Array) -> Array:
    """A vector laid along one axis of `like`."""
    return jnp.reshape(jnp.asarray(values), [-1 if each == axis else 1 for each in range(like.ndim)])


def dot(left: ArrayLike, right: ArrayLike) -> Array:
    """Contract `left`'s last axis with `right`'s first, at full precision on GPUs and TPUs too."""
    return jnp.tensordot(left, right, 1, precision=jax.lax.Precision.HIGHEST)
