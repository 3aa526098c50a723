"""A `vmap` that keeps the batch on the last axis throughout.

`jax.vmap` moves the batch to the front at nearly every step, which leaves a CPU's vector lanes to short axes
such as two objects. This traces the function for one item, and plays the trace back on a batch.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jaxtyping import PyTree

from rsa_jax.layout import indexing, shaping, sums
from rsa_jax.layout.axes import Operand, batch_axis
from rsa_jax.layout.equations import bind, result_shapes, shape_of

#: The primitives that only call another trace, and the option that holds it.
CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
#: By the primitive's name. Any other goes to `jax.vmap`, which is as right but may be slower.
RULES, REWRITES = shaping.RULES | sums.RULES | indexing.RULES, sums.REWRITES | indexing.REWRITES


def map_batch_last[Output](function: Callable[[PyTree], Output], items: PyTree) -> Output:
    """The same as `jax.vmap(function, out_axes=-1)(items)`, but it drops custom rules for gradients."""
    arrays, structure = jax.tree.flatten(items)
    size = len(arrays[0])
    operands = [
        Operand(jnp.moveaxis(each, 0, batch_axis(each.shape[1:])), True, each.shape[1:]) for each in arrays
    ]
    tracer: Any = partial(jax.make_jaxpr, return_shape=True)
    trace, outputs = tracer(lambda *one: function(jax.tree.unflatten(structure, one)))(
        *map(_one_item, operands)
    )
    results = [each.batched_at(len(each.shape), size) for each in _play_back(trace, operands, size)]
    return jax.tree.unflatten(jax.tree.structure(outputs), results)


def _one_item(operand: Operand) -> jax.ShapeDtypeStruct:
    kind = jax.typeof(operand.array)
    return jax.ShapeDtypeStruct(operand.shape, kind.dtype, weak_type=kind.weak_type)


def _play_back(trace: Jaxpr, inputs: Sequence[Operand], size: int) -> list[Operand]:
    constants = [Operand(each, False, jnp.shape(each)) for each in trace.consts]
    known = dict(zip([*trace.constvars, *trace.invars], [*constants, *inputs], strict=True))

    def read(atom: Any) -> Operand:
        return Operand(atom.val, False, shape_of(atom)) if isinstance(atom, Literal) else known[atom]

    for equation in trace.eqns:
        known.update(
            zip(equation.outvars, _apply(equation, list(map(read, equation.invars)), size), strict=True)
        )
    return list(map(read, trace.outvars))


def _apply(equation: JaxprEqn, operands: list[Operand], size: int) -> list[Operand]:
    name, arrays, shapes = equation.primitive.name, [each.array for each in operands], result_shapes(equation)
    is_batched = any(each.is_batched for each in operands)
    if not is_batched:
        results = bind(equation, *arrays)
    elif name in CALLS:
        return _play_back(equation.params[CALLS[name]], operands, size)
    elif name == "scan":
        return _scan(equation, operands, size)
    elif name == "while":
        return _while(equation, operands, size)
    elif name == "cond" and not operands[0].is_batched:
        results = _switch(equation, operands, size)
    elif name in REWRITES and (rewritten := REWRITES[name](equation, operands)):
        return _play_back(
            jax.make_jaxpr(rewritten)(*map(_one_item, operands)), [operands[0].stored(), *operands[1:]], size
        )
    elif name not in RULES or (results := RULES[name](equation, operands, size)) is None:
        in_axes, out_axes = tuple(each.axis for each in operands), list(map(batch_axis, shapes))
        results = jax.vmap(lambda *one: jax.tree.leaves(bind(equation, *one)), in_axes, out_axes)(*arrays)
    return [
        Operand(array, is_batched, shape)
        for array, shape in zip(jax.tree.leaves(results), shapes, strict=True)
    ]


def _scan(equation: JaxprEqn, operands: list[Operand], size: int) -> list[Operand]:
    body, (first_carry, first_input) = equation.params["jaxpr"], _scan_parts(equation)
    constants, inputs = operands[:first_carry], operands[first_input:]
    batched = _batched_in_scan(equation, [each.is_batched for each in operands])
    carries = [
        Operand(each.batched(size), True, each.shape) if needed else each
        for each, needed in zip(operands[first_carry:first_input], batched[first_carry:], strict=False)
    ]
    rows = [each._replace(shape=each.shape[1:]) for each in inputs]
    outputs: list[Operand] = []

    def step(carried: list[Array], current: list[Array]) -> tuple[list[Array], list[Array]]:
        given = [
            each._replace(array=array) for each, array in zip(carries + rows, carried + current, strict=True)
        ]
        results = _play_back(body, constants + given, size)
        outputs[:] = results[len(carries) :]
        carried = [
            new.batched(size) if old.is_batched else new.array
            for old, new in zip(carries, results, strict=False)
        ]
        return carried, [each.array for each in outputs]

    by_step = [
        each.batched_at(1 + batch_axis(each.shape[1:]), size) if each.is_batched else each.array
        for each in inputs
    ]
    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    carried, stacked = jax.lax.scan(step, [each.array for each in carries], by_step, **options)
    results = [each._replace(array=array) for each, array in zip(carries, carried, strict=True)]
    for row, array, shape in zip(outputs, stacked, result_shapes(equation)[len(carries) :], strict=True):
        if row.is_batched:
            array = jnp.moveaxis(array, 1 + batch_axis(row.shape), batch_axis(shape))
        results.append(Operand(array, row.is_batched, shape))
    return results


def _while(equation: JaxprEqn, operands: list[Operand], size: int) -> list[Operand]:
    """It goes on while any item needs it to, and leaves the others as they are."""
    options = equation.params
    first_body, first_carry = options["cond_nconsts"], options["cond_nconsts"] + options["body_nconsts"]

    def as_operands(carried: list[Array]) -> list[Operand]:
        return [
            Operand(array, True, old.shape)
            for array, old in zip(carried, operands[first_carry:], strict=True)
        ]

    def goes_on(carried: list[Array]) -> Operand:
        return _play_back(options["cond_jaxpr"], operands[:first_body] + as_operands(carried), size)[0]

    def step(carried: list[Array]) -> list[Array]:
        results = _play_back(
            options["body_jaxpr"], operands[first_body:first_carry] + as_operands(carried), size
        )
        # Under an inner `vmap`, the condition has that one's axes, and every carry starts with them.
        is_active = goes_on(carried)
        leading = tuple(range(len(is_active.shape)))
        return [
            jax.lax.select(shaping.spread(is_active, new.shape, leading, size), new.batched(size), old)
            for new, old in zip(results, carried, strict=True)
        ]

    start = [each.batched(size) for each in operands[first_carry:]]
    return as_operands(jax.lax.while_loop(lambda carried: jnp.any(goes_on(carried).array), step, start))


def _switch(equation: JaxprEqn, operands: list[Operand], size: int) -> list[Array]:
    """All items take the same branch."""
    index, *inputs = operands

    def take(branch: Jaxpr) -> list[Array]:
        return [each.batched(size) for each in _play_back(branch, inputs, size)]

    return jax.lax.switch(index.array, [partial(take, branch) for branch in equation.params["branches"]])


def _scan_parts(equation: JaxprEqn) -> tuple[int, int]:
    """Where the carries and the scanned inputs start among the operands, which begin with the constants.

    Versions of JAX record this in different ways, but only what is scanned has an axis that the body lacks.
    """
    body = equation.params["jaxpr"]

    def count_unscanned(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(shape_of(one) == shape_of(other) for one, other in zip(outer, inner, strict=True))

    first_input = count_unscanned(equation.invars, body.invars)
    return first_input - count_unscanned(equation.outvars, body.outvars), first_input


def _batched_in_scan(equation: JaxprEqn, batched: list[bool]) -> list[bool]:
    """Which of the body's inputs need the batch axis: a carry does if it ever depends on the batch."""
    first_carry, first_input = _scan_parts(equation)
    while True:
        results = _batched_results(equation.params["jaxpr"], batched)
        carries = [old or new for old, new in zip(batched[first_carry:first_input], results, strict=False)]
        if carries == batched[first_carry:first_input]:
            return batched
        batched = [*batched[:first_carry], *carries, *batched[first_input:]]


def _batched_results(trace: Jaxpr, batched: list[bool]) -> list[bool]:
    """Which results `_play_back` would give a batch axis, found without its work."""
    marked = {variable for variable, flag in zip(trace.invars, batched, strict=True) if flag}

    def read(atoms: Sequence[Any]) -> list[bool]:
        return [not isinstance(atom, Literal) and atom in marked for atom in atoms]

    for equation in trace.eqns:
        flags = read(equation.invars)
        if equation.primitive.name in CALLS:
            results = _batched_results(equation.params[CALLS[equation.primitive.name]], flags)
        elif equation.primitive.name == "scan":
            flags, (first_carry, first_input) = _batched_in_scan(equation, flags), _scan_parts(equation)
            outputs = _batched_results(equation.params["jaxpr"], flags)[first_input - first_carry :]
            results = flags[first_carry:first_input] + outputs
        else:
            results = [any(flags)] * len(equation.outvars)
        marked.update(variable for variable, flag in zip(equation.outvars, results, strict=True) if flag)
    return read(trace.outvars)
