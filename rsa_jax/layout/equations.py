"""An equation is one step of a trace: a primitive, its options and the shapes of its results."""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.extend.core import JaxprEqn

from rsa_jax.layout.axes import Operand

#: Applies an equation to operands with a batch of this size. None leaves it to `jax.vmap`.
Rule = Callable[[JaxprEqn, Sequence[Operand], int], Any]
#: Gives another way to compute an equation for one item, which batches better; None if it has none.
Rewrite = Callable[[JaxprEqn, Sequence[Operand]], Callable[..., Array] | None]


def bind(equation: JaxprEqn, *arrays: Array) -> Any:
    """Apply the equation's primitive, with its options, to these arrays."""
    return equation.primitive.bind(*arrays, **equation.primitive.get_bind_params(equation.params))


def result_shapes(equation: JaxprEqn) -> list[tuple[int, ...]]:
    return [shape_of(each) for each in equation.outvars]


def shape_of(variable: Any) -> tuple[int, ...]:
    return variable.aval.shape
