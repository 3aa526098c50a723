"""Batching element-wise work, and the primitives that only rearrange an array."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from rsa_jax.layout.axes import Operand, batch_axis, inserted, is_long, shifted
from rsa_jax.layout.equations import Rule, bind, result_shapes

#: A value that is used this many times is worth storing.
REUSES = 4
ELEMENTWISE = """abs add and clamp convert_element_type div eq exp expm1 ge gt integer_pow is_finite le
log log1p logistic lt max min mul ne neg not or pow rem select_n shift_left shift_right_logical sign sqrt
square stop_gradient sub tanh xor"""


def elementwise(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array:
    (shape,), takes_scalars = result_shapes(equation), equation.primitive.name not in ("select_n", "clamp")

    def whole(operand: Operand) -> Array:
        if takes_scalars and not (operand.shape or operand.is_batched):
            return operand.array
        return spread(operand, shape, tuple(range(len(operand.shape))), size)

    return bind(equation, *map(whole, operands))


def on_leading_axes(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Any:
    """These primitives count their axes from the front, and so never notice one that follows them."""
    shapes = [*(operand.shape for operand in operands), *result_shapes(equation)]
    named = [
        axis
        for name in ("axis", "dimension", "dimensions")
        for axis in np.ravel(equation.params.get(name, ()))
    ]
    # A long last axis follows the batch, so it must be left as it is.
    if any(map(is_long, shapes)) and max(map(len, shapes)) - 1 in named:
        return None
    if len(operands) > 1:
        operands = [each.stored() for each in operands]
    return bind(equation, *(each.batched(size) for each in operands))


def broadcast(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array:
    return spread(operands[0], result_shapes(equation)[0], equation.params["broadcast_dimensions"], size)


def spread(operand: Operand, shape: tuple[int, ...], axes: tuple[int, ...], size: int) -> Array:
    """Broadcast to `shape` with a batch axis. The operand's own axes go to `axes`."""
    place = batch_axis(shape)
    array, axes, whole = operand.array, shifted(axes, place), inserted(shape, place, size)
    if operand.is_batched:
        axes = tuple(sorted([*axes, place]))
        if math.prod(shape) >= REUSES * math.prod(operand.shape):
            operand = operand.stored()
        array = operand.batched_at(axes.index(place), size)
    return array if jnp.shape(array) == whole else lax.broadcast_in_dim(array, whole, axes)


def reshape(equation: JaxprEqn, operands: Sequence[Operand], size: int) -> Array | None:
    (operand,), (shape,) = operands, result_shapes(equation)
    if equation.params["dimensions"] is not None:
        return None
    if is_long(shape) and shape[-1:] == operand.shape[-1:]:
        return operand.array.reshape(inserted(shape, batch_axis(shape), size))
    array = operand.batched_at(len(operand.shape), size).reshape(*shape, size)
    return jnp.moveaxis(array, -1, batch_axis(shape))


RULES: dict[str, Rule] = {
    **dict.fromkeys(ELEMENTWISE.split(), elementwise),
    **dict.fromkeys(["concatenate", "split", "squeeze", "stack", "unstack"], on_leading_axes),
    "broadcast_in_dim": broadcast,
    "reshape": reshape,
}
