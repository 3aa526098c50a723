"""Batching whole runs from outside: the kernel that plays many, and the calls that feed it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, PyTree

from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import seed_key
from rsa_jax.game.loop import Game, rows_of
from rsa_jax.game.opening import Opening
from rsa_jax.game.run import Run, play_run, shared_by_everyone
from rsa_jax.game.script import Script
from rsa_jax.inference.engine import Precomputed, Sharing
from rsa_jax.layout.batch_last import map_batch_last
from rsa_jax.model.meanings import Params
from rsa_jax.runner.call_shapes import CallShape, LastAxis, runs_per_bank
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.plan import Numbers, Plan


class Batches(NamedTuple):
    """The work of one call. Arrays have the axes batch and row first, and then run where runs differ."""

    params: Mapping[str, ArrayLike]
    runs: Int[ArrayLike, "batch row run"]
    #: The parts of the script that differ between runs.
    scripts: PyTree
    #: Where each stretch of batches with the same settings starts, and then where the last one ends.
    starts: Int[ArrayLike, " batch+1"]
    stretches: ArrayLike


def play_runs(
    plan: Plan,
    numbers: Numbers,
    script: Script,
    runs: range,
    shape: CallShape,
    devices: Devices,
    opening: Opening | None = None,
    progress: float = 0,
) -> Run:
    """Every setting's runs, as arrays whose last two axes are setting and run."""
    count, rows_per_setting = len(numbers["alpha"]), math.ceil(len(runs) / shape.runs)
    batches = _padded_range(count * rows_per_setting, shape.rows).reshape(-1, shape.rows)
    kernel, params, (by_run, common) = _kernel(plan, shape), plan.params(numbers), _split(script)
    seed = seed_key(plan.structure.experiment.seed)

    def call(own: Int[np.ndarray, "batch row"]) -> Run:
        played = kernel(_batches(params, by_run, runs, shape, own), common, seed, opening)
        return jax.tree.map(lambda each: np.asarray(each)[: len(own)], played)

    def join(*parts: np.ndarray) -> np.ndarray:
        width = min(len(runs), shape.runs)
        by_row = [np.moveaxis(part[..., :width], (0, 1), (-3, -2)) for part in parts]
        inner = by_row[0].shape[:-3]
        whole = np.concatenate(by_row, axis=-3, out=np.empty((*inner, *batches.shape, width), parts[0].dtype))
        rows = whole.reshape(*inner, -1, width)[..., : count * rows_per_setting, :]
        return rows.reshape(*inner, count, -1)[..., : len(runs)]

    calls = min(len(batches), devices.lanes * math.ceil(len(batches) / (shape.batches * devices.lanes)))
    return jax.tree.map(join, *devices.map(call, np.array_split(batches, calls), progress, plan.float64))


def _batches(
    params: Numbers, scripts: PyTree, runs: range, shape: CallShape, rows: Int[np.ndarray, "batch row"]
) -> Batches:
    """The work of playing these rows, which are numbered through all the settings."""
    settings, row = np.divmod(
        rows[_padded_range(len(rows), shape.batches)], math.ceil(len(runs) / shape.runs)
    )
    places = np.minimum(row[..., None] * shape.runs + np.arange(shape.runs), len(runs) - 1)
    changes = np.flatnonzero(np.diff(settings, axis=0, prepend=-1).any(axis=1))
    starts = np.full(shape.batches + 1, len(rows), np.int32)
    starts[: len(changes)] = changes
    return Batches(
        params={name: values[settings] for name, values in params.items()},
        runs=(runs.start + places).astype(np.int32),
        scripts=jax.tree.map(lambda each: each[places], scripts),
        starts=starts,
        stretches=np.int32(len(changes)),
    )


def _kernel(plan: Plan, shape: CallShape) -> Callable[..., Run]:
    if shape.last_axis is LastAxis.ANY:
        return compiled(_play, plan.game, _map_batch_first)
    if shape.last_axis is LastAxis.RUNS:
        return compiled(_play, plan.multiplying_game, map_batch_last)
    game = replace(plan.multiplying_game, pairs_at_once=shape.pairs, pairs_last=True)
    return compiled(_play, game, _map_batch_first)


def _map_batch_first(function: Callable[[PyTree], Run], items: PyTree) -> Run:
    return jax.vmap(function, out_axes=-1)(items)


def _play(
    game: Game,
    map_runs: Callable[..., Run],
    work: Batches,
    common: PyTree,
    seed: Array,
    opening: Opening | None,
) -> Run:
    """Arrays by batch and row, with runs last. Those of the batches past the last stretch are blank."""

    def play_row(params: Params, shared: Precomputed | None, runs: Array, scripts: PyTree) -> Run:
        group = runs[0] // runs_per_bank(game) if game.sharing is Sharing.RELABELLED else 0

        def play_one(run_and_script: tuple[Array, PyTree]) -> Run:
            run, own = run_and_script
            return jax.tree.map(
                _narrowed, play_run(game, params, _joined(own, common), seed, run, group, opening, shared)
            )

        return map_runs(play_one, (runs, scripts))

    # Under `jit`, each of these is traced once, for its shapes and for the loop.
    @jax.jit
    def tabulate(batch: Array) -> Precomputed | None:
        return _each_row(partial(shared_by_everyone, game), rows_of(work.params, batch))

    @jax.jit
    def play_batch(batch: Array, shared: Precomputed | None) -> Run:
        params, runs, scripts = rows_of((work.params, work.runs, work.scripts), batch)
        return _each_row(play_row, params, shared, runs, scripts)

    def play_stretch(stretch: Array, played: Run) -> Run:
        shared = tabulate(starts[stretch])

        def add_batch(batch: Array, played: Run) -> Run:
            new = play_batch(batch, shared)
            return jax.tree.map(lambda whole, part: whole.at[batch].set(part), played, new)

        return jax.lax.fori_loop(starts[stretch], starts[stretch + 1], add_batch, played)

    starts = jnp.asarray(work.starts)
    batches = len(starts) - 1
    if batches == 1:
        return jax.tree.map(lambda each: each[None], play_batch(0, tabulate(0)))
    shapes = play_batch.eval_shape(starts[0], tabulate.eval_shape(starts[0]))
    blank = jax.tree.map(lambda each: jnp.zeros((batches, *each.shape), each.dtype), shapes)
    return jax.lax.fori_loop(0, work.stretches, play_stretch, blank)


def _each_row(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`vmap`, but a lone row is played directly, which is traced sooner."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda each: each[None], function(*rows_of(arguments, 0)))


def _narrowed(array: Array) -> Array:
    return array.astype(jnp.float32) if array.dtype == jnp.float64 else array


def _split(script: Script) -> tuple[PyTree, PyTree]:
    """The parts that have runs on a first axis, and the others. Each of the two has None for the rest."""
    # Pairs and trials have three axes unless they differ by run. Agents' own numbers always do differ.
    differs = jax.tree.map(lambda part: np.ndim(part) >= 4, script)._replace(
        agent_params=dict.fromkeys(script.agent_params, True), generation=script.generation is not None
    )
    return (
        jax.tree.map(lambda flag, part: part if flag else None, differs, script),
        jax.tree.map(lambda flag, part: None if flag else part, differs, script),
    )


def _joined(own: PyTree, common: PyTree) -> Script:
    return jax.tree.map(
        lambda one, other: other if one is None else one, own, common, is_leaf=lambda part: part is None
    )


def _padded_range(count: int, multiple: int) -> np.ndarray:
    """Repeating the last number gives the last call the shape of the others, and so their kernel."""
    return np.minimum(np.arange(math.ceil(count / multiple) * multiple), count - 1)
