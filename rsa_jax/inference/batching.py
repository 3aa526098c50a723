"""Loops that suit a CPU, where work should fit the cache and no agent should wait for another."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

CACHE_SIZE_FILE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


@cache
def core_cache_bytes() -> int:
    return int(CACHE_SIZE_FILE.read_text().strip().rstrip("K")) * 1024 if CACHE_SIZE_FILE.exists() else 2**20


def cache_chunk(item_bytes: int) -> int | None:
    """How many items fit a core's cache, as a power of two; None on an accelerator."""
    if jax.default_backend() != "cpu":
        return None
    return max(32, 2 ** (core_cache_bytes() // item_bytes).bit_length() // 2)


def in_chunks[State](
    function: Callable[..., State], chunk: int | None, *arrays: Array, needed: Array | None = None
) -> State:
    """`function(*arrays)`, for samples on the last axis, a chunk of them at a time.

    Results past the first `needed` samples may be left at 0.
    """
    count = arrays[0].shape[-1]
    if chunk is None or chunk >= count:
        return function(*arrays)
    traced_once = jax.jit(function)

    def fill(number: Array, whole: State) -> State:
        # The last chunk overlaps the one before it, since slices stop at the array's end.
        start = number * chunk
        parts = traced_once(*(jax.lax.dynamic_slice_in_dim(each, start, chunk, -1) for each in arrays))
        return jax.tree.map(
            lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, -1), whole, parts
        )

    shapes = traced_once.eval_shape(*(each[..., :chunk] for each in arrays))
    blank = jax.tree.map(lambda each: jnp.zeros((*each.shape[:-1], count), each.dtype), shapes)
    return jax.lax.fori_loop(0, -(-(count if needed is None else needed) // chunk), fill, blank)


def where_needed[State, Given](
    update: Callable[[State, Given], State], needed: Array, state: State, given: Given
) -> State:
    """`update(state, given)` if `needed`. Under `vmap`, only those who need it take turns."""
    traced_once = jax.jit(update)

    @custom_vmap
    def in_turn(needed: Array, states: State, givens: Given) -> State:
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
    def as_one_queue(size: int, batched: list, *arguments: PyTree) -> tuple[State, PyTree]:
        def join(array: Array, has_batch: bool) -> Array:
            array = array if has_batch else jnp.broadcast_to(array, (size, *array.shape))
            return jax.lax.collapse(array, 0, 2)

        states = in_turn(*jax.tree.map(join, list(arguments), batched))
        split = jax.tree.map(lambda each: each.reshape(size, len(each) // size, *each.shape[1:]), states)
        return split, jax.tree.map(lambda _: True, split)

    alone = jax.tree.map(lambda each: jnp.asarray(each)[None], (needed, state, given))
    return jax.tree.map(lambda each: each[0], in_turn(*alone))
