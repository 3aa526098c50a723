"""Loops that suit a CPU, where work should fit the cache and no agent should wait for another."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap

State = TypeVar("State")


def over_rows(function: Callable[..., Any], axes: Any = 0, out_axes: int = 0) -> Callable[..., Any]:
    """`vmap` over first axes, the last argument's among them.

    A batch of one stays unbatched, so that its indexing needs no gathers.
    """

    def mapped(*arguments: Any) -> Any:
        def first(axis: int | None, arrays: Any) -> Any:
            return arrays if axis is None else jax.tree.map(lambda array: array[0], arrays)

        if len(jax.tree.leaves(arguments)[-1]) > 1:
            return jax.vmap(function, axes, out_axes)(*arguments)
        alone = function(*jax.tree.map(first, axes, arguments, is_leaf=lambda axis: axis is None))
        return jax.tree.map(lambda array: jnp.expand_dims(array, out_axes), alone)

    return mapped


def in_blocks(function: Callable[..., Any], block: int | None, *arrays: Array) -> Any:
    """`function(*arrays)`, for samples on the last axis, a block of them at a time."""
    count = arrays[0].shape[-1]
    if block is None or block >= count:
        return function(*arrays)
    traced_once = jax.jit(function)

    def fill(number: Array, whole: Any) -> Any:
        # The last block overlaps the one before it, since slices stop at the array's end.
        start = number * block
        parts = traced_once(*(jax.lax.dynamic_slice_in_dim(each, start, block, -1) for each in arrays))
        return jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, -1), whole, parts
        )

    shapes = traced_once.eval_shape(*(each[..., :block] for each in arrays))
    blank = jax.tree.map(lambda each: jnp.zeros((*each.shape[:-1], count), each.dtype), shapes)
    return jax.lax.fori_loop(0, -(-count // block), fill, blank)


def where_needed(update: Callable[[State, Any], State], needed: Array, state: State, given: Any) -> State:
    """`update(state, given)` if `needed`. Under `vmap`, only those who need it take turns."""
    traced_once = jax.jit(update)

    @custom_vmap
    def in_turn(needed: Array, states: State, givens: Any) -> State:
        def serve(queue: tuple[Array, State]) -> tuple[Array, State]:
            needed, states = queue
            first = jnp.argmax(needed)
            served = traced_once(*jax.tree.map(lambda each: each[first], (states, givens)))
            put = jax.lax.dynamic_update_index_in_dim
            return needed.at[first].set(False), jax.tree.map(
                lambda old, new: put(old, new, first, 0), states, served
            )

        return jax.lax.while_loop(lambda queue: queue[0].any(), serve, (needed, states))[1]

    @in_turn.def_vmap
    def as_one_queue(size: int, batched: list, *arguments: Any) -> tuple[State, Any]:
        def join(array: Array, has_batch: bool) -> Array:
            array = array if has_batch else jnp.broadcast_to(array, (size, *array.shape))
            return jax.lax.collapse(array, 0, 2)

        states = in_turn(*jax.tree.map(join, list(arguments), batched))
        split = jax.tree.map(lambda each: each.reshape(size, len(each) // size, *each.shape[1:]), states)
        return split, jax.tree.map(lambda _: True, split)

    alone = jax.tree.map(lambda each: jnp.asarray(each)[None], (needed, state, given))
    return jax.tree.map(lambda each: each[0], in_turn(*alone))
