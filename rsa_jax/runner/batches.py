"""Batching whole runs from outside: how many go into one call, and how the calls are laid out."""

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
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.inference.engine import Precomputed, Sharing
from rsa_jax.layout.axes import LANES, is_long
from rsa_jax.layout.batch_last import map_batch_last
from rsa_jax.model.meanings import Params
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.plan import WORK_PER_SECOND, Numbers, Plan

#: This many pairs share each bank.
PAIRS_PER_BANK = 32
#: A row of runs on a CPU: seven vectors, which waste little on the usual 100, 200 or 1,000 runs.
ROW = 7 * LANES
MOST_ROWS = 8
#: An episode with this many pairs fills the vector lanes by itself.
MANY_PAIRS = 2 * LANES
#: By `WORK_PER_SECOND`: the most that one call takes, and the padding that is cheaper than another kernel.
CALL_SECONDS, SPARE_SECONDS = 0.1, 0.1


class CallShape(NamedTuple):
    """A call plays batches in turn. A batch is some rows side by side, and a row is runs of one setting."""

    #: The most that a call has room for. It plays only those that it is given.
    batches: int
    rows: int
    runs: int
    #: If above 0, the runs take turns, and this many of a run's pairs go side by side.
    pairs: int = 0


def call_shape(plan: Plan, settings: int, runs: int, devices: Devices) -> CallShape:
    """On a CPU, a batch fills the cache and a call is brief. On an accelerator, one batch fills memory."""
    if not (devices.accelerated or plan.effort):
        return _exact_cpu_shape(plan, settings, runs, devices.room)
    widest, shared_bytes = max(1, devices.room // plan.bytes_per_run), 0
    if plan.sharing is Sharing.RELABELLED:
        widest, shared_bytes = _runs_per_bank(plan.game), 400 * plan.cost.lexicons
    width = min(runs, widest) if plan.effort else _even_share(runs, widest)
    if not devices.accelerated:
        return CallShape(1, 1, width)  # One row is work enough, and any number of runs takes its kernel.
    most_rows = max(1, devices.room // (width * plan.bytes_per_run + shared_bytes))
    return CallShape(1, _even_share(settings * math.ceil(runs / width), most_rows), width)


def _exact_cpu_shape(plan: Plan, settings: int, runs: int, cache_bytes: int) -> CallShape:
    """The shape depends on the job's size only where padding would cost more than compiling again."""

    def filling_a_call(rows: int, width: int, pairs: int = 0) -> CallShape:
        batches = CALL_SECONDS * WORK_PER_SECOND / (rows * width * plan.work_per_run)
        return CallShape(max(1, int(batches)), rows, width, pairs)

    def whole_vectors(count: int, most: int) -> int:
        share = _even_share(count, most)
        return share if share < LANES else LANES * math.ceil(share / LANES)

    room, pairs = cache_bytes // plan.bytes_per_run, plan.structure.pairs_per_episode
    if pairs >= MANY_PAIRS and plan.sharing is Sharing.EVERYONE:
        return filling_a_call(
            1, 1, min(pairs, whole_vectors(pairs, _row_length(room * plan.game.pairs_at_once)))
        )
    width, rows = _row_length(room), 1
    if not is_long((plan.cost.lexicons,)):
        rows = max(1, min(MOST_ROWS // plan.game.pairs_at_once, room // width))
    played = rows * width * math.ceil(settings * math.ceil(runs / width) / rows)
    if (played - settings * runs) * plan.work_per_run <= SPARE_SECONDS * WORK_PER_SECOND:
        return filling_a_call(rows, width)
    fitted = whole_vectors(runs, width)
    most_rows = rows * width // fitted if rows > 1 else 1
    return filling_a_call(_even_share(settings * math.ceil(runs / fitted), most_rows), fitted)


def _row_length(room: int) -> int:
    """What the cache has room for, but matrix products need a few dozen to be worth their packing."""
    return min(ROW, max(2 * LANES, room // LANES * LANES))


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
    count, seed = len(numbers["alpha"]), seed_key(plan.structure.experiment.seed)
    rows_per_setting, params, by_run = (
        math.ceil(len(runs) / shape.runs),
        plan.params(numbers),
        _run_axes(script),
    )
    batches = _padded_range(count * rows_per_setting, shape.rows).reshape(-1, shape.rows)
    batch_last = not (devices.accelerated or plan.effort)
    game = plan.multiplying_game if batch_last else plan.game
    if shape.pairs:
        game = replace(game, pairs_at_once=shape.pairs, pairs_last=True)
    kernel = compiled(_play, game, by_run, batch_last and not shape.pairs, batch_last=batch_last)

    def call(own: Int[np.ndarray, "batch row"]) -> Run:
        settings, row = np.divmod(own[_padded_range(len(own), shape.batches)], rows_per_setting)
        places = np.minimum(row[..., None] * shape.runs + np.arange(shape.runs), len(runs) - 1)
        changes = np.flatnonzero(np.diff(settings, axis=0, prepend=-1).any(axis=1))
        work = Batches(
            params={name: values[settings] for name, values in params.items()},
            script=_of_runs(script, by_run, places),
            runs=(runs.start + places).astype(np.int32),
            starts=np.pad(changes, (0, shape.batches + 1 - len(changes)), constant_values=len(own)).astype(
                np.int32
            ),
            stretches=np.int32(len(changes)),
        )
        return jax.tree.map(lambda each: np.asarray(each)[: len(own)], kernel(work, seed, opening))

    calls = devices.lanes * math.ceil(len(batches) / (shape.batches * devices.lanes))
    played = devices.map(call, np.array_split(batches, min(calls, len(batches))), progress, plan.float64)

    def join(*parts: np.ndarray) -> np.ndarray:
        by_row = [np.moveaxis(part, (0, 1), (-3, -2)) for part in parts]
        inner = by_row[0].shape[:-3]
        width = len(runs) if rows_per_setting == 1 else shape.runs
        whole = np.empty((*inner, *batches.shape, width), parts[0].dtype)
        np.concatenate([part[..., :width] for part in by_row], axis=-3, out=whole)
        rows = whole.reshape(*inner, -1, width)[..., : count * rows_per_setting, :]
        return rows.reshape(*inner, count, -1)[..., : len(runs)]

    return jax.tree.map(join, *played)


class Batches(NamedTuple):
    """The work of one call. Arrays have the axes batch and row first, and then run where runs differ."""

    params: Mapping[str, ArrayLike]
    script: Script
    runs: Int[np.ndarray, "batch row run"]
    #: Where each stretch of batches with the same settings starts, and then where the last one ends.
    starts: Int[np.ndarray, " batch+1"]
    stretches: ArrayLike


def _play(
    game: Game, by_run: PyTree, runs_last: bool, work: Batches, seed: Array, opening: Opening | None
) -> Run:
    """Arrays by batch and row, with runs last."""

    def play_row(params: Params, shared: Precomputed | None, runs: Array, place: tuple[Array, Array]) -> Run:
        group = runs[0] // _runs_per_bank(game) if game.sharing is Sharing.RELABELLED else 0

        def play_one(own: tuple[Array, PyTree]) -> Run:
            script = _with_own_parts(work.script, by_run, own[1])
            played = play_run(game, params, script, seed, own[0], group, opening, shared)
            return jax.tree.map(
                lambda each: each.astype(jnp.float32) if each.dtype == jnp.float64 else each, played
            )

        each_run = runs, rows_of(_own_parts(work.script, by_run), place)
        return map_batch_last(play_one, each_run) if runs_last else jax.vmap(play_one, out_axes=-1)(each_run)

    # Under `jit`, each of these is traced once, for its shapes and for the loop.
    @jax.jit
    def tabulate(batch: Array) -> Precomputed | None:
        return _each_row(partial(shared_by_everyone, game), rows_of(work.params, batch))

    @jax.jit
    def play_batch(batch: Array, shared: Precomputed | None) -> Run:
        place = jnp.full(rows, batch), jnp.arange(rows)
        return _each_row(play_row, rows_of(work.params, batch), shared, work.runs[batch], place)

    room, rows, _ = work.runs.shape
    if room == 1:
        return jax.tree.map(lambda each: each[None], play_batch(0, tabulate(0)))

    def play_stretch(stretch: Array, played: Run) -> Run:
        shared = tabulate(work.starts[stretch])

        def add_batch(batch: Array, played: Run) -> Run:
            return jax.tree.map(
                lambda whole, part: whole.at[batch].set(part), played, play_batch(batch, shared)
            )

        return jax.lax.fori_loop(work.starts[stretch], work.starts[stretch + 1], add_batch, played)

    shapes = play_batch.eval_shape(work.stretches, tabulate.eval_shape(work.stretches))
    blank = jax.tree.map(lambda each: jnp.zeros((room, *each.shape), each.dtype), shapes)
    return jax.lax.fori_loop(0, work.stretches, play_stretch, blank)


def _each_row(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`vmap`, but a lone row is played directly, which is traced sooner."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda each: each[None], function(*rows_of(arguments, 0)))


def batch_multiple(plan: Plan) -> int:
    """Runs may be cut apart only at multiples of this, so that each keeps its banks."""
    return _runs_per_bank(plan.game) if plan.sharing is Sharing.RELABELLED else 1


def _runs_per_bank(game: Game) -> int:
    """Neighbouring runs share their banks. A run with many pairs has enough of its own to share them."""
    return power_of_two_within(PAIRS_PER_BANK // game.pairs_at_once**2)


def power_of_two_within(most: int) -> int:
    return 2 ** (max(1, most).bit_length() - 1)


def _run_axes(script: Script) -> PyTree:
    """For `vmap`: 0 for the parts of a script that have runs on a first axis, and else None."""

    def axis(array: PyTree) -> PyTree:
        return 0 if np.ndim(array) >= 4 else None

    return Script(axis(script.pairs), None, 0, ScriptedTrials(*map(axis, script.trials)), None, 0)  # type: ignore[arg-type]


def _of_runs(script: Script, by_run: PyTree, index: ArrayLike) -> Script:
    """Index the parts of a script that differ between runs."""

    def own(axis: int | None, part: PyTree) -> PyTree:
        return part if axis is None else jax.tree.map(lambda each: each[index], part)

    return jax.tree.map(own, by_run, script, is_leaf=_is_none)


def _own_parts(script: Script, by_run: PyTree) -> PyTree:
    """The parts of a script that differ between runs, with None for the others."""
    return jax.tree.map(lambda axis, part: None if axis is None else part, by_run, script, is_leaf=_is_none)


def _with_own_parts(script: Script, by_run: PyTree, own: PyTree) -> Script:
    return jax.tree.map(
        lambda axis, whole, part: whole if axis is None else part, by_run, script, own, is_leaf=_is_none
    )


def _is_none(axis: int | None) -> bool:
    return axis is None


def _padded_range(count: int, multiple: int) -> np.ndarray:
    """Repeating the last number gives the last call the shape of the others, and so their kernel."""
    return np.minimum(np.arange(math.ceil(count / multiple) * multiple), count - 1)


def _even_share(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))
