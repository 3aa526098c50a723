"""Batching whole runs from outside: how many go into one call, and how the calls are laid out."""

import itertools
import math
from collections.abc import Callable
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
from rsa_jax.game.loop import Game
from rsa_jax.game.opening import Opening
from rsa_jax.game.run import Run, play_run
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.inference.engine import Sharing
from rsa_jax.model.meanings import Params
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.plan import WORK_PER_SECOND, Numbers, Plan

#: This many pairs share each bank.
PAIRS_PER_BANK = 32


class CallShape(NamedTuple):
    """One call of a kernel plays some settings, and some batches of each. A batch's runs go side by side."""

    settings: int
    batches: int
    runs: int


def call_shape(plan: Plan, settings: int, runs: int, devices: Devices) -> CallShape:
    """On a CPU, a batch fills the cache and a call is brief. On an accelerator, a call fills memory."""
    widest, shared_bytes = max(1, devices.room // plan.bytes_per_run), 0
    if plan.sharing is Sharing.RELABELLED:
        widest, shared_bytes = _runs_per_bank(plan.game), 400 * plan.cost.lexicons
    elif plan.sharing is Sharing.EVERYONE and plan.engine:
        widest = max(widest, 32)  # Matrix products need a few dozen rows to be worth their packing.
    width = min(runs, widest) if plan.effort else _even_share(runs, widest)
    if devices.accelerated:
        per_call = max(1, devices.room // (width * plan.bytes_per_run + shared_bytes))
    elif plan.effort:
        per_call = 1  # One batch is work enough, and then any number of runs takes the same kernel.
    else:
        per_call = max(1, int(0.1 * WORK_PER_SECOND / (width * plan.work_per_run)))
    batches = _even_share(math.ceil(runs / width), per_call)
    return CallShape(_even_share(settings, max(1, per_call // batches)), batches, width)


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
    count, seed = len(numbers["alpha"]), plan.structure.experiment.seed
    places = _padded_range(len(runs), shape.batches * shape.runs).reshape(-1, shape.batches, shape.runs)
    rows = _padded_range(count, shape.settings).reshape(-1, shape.settings)
    by_run = _run_axes(script)
    kernel = compiled(_play, plan.game, by_run, devices.accelerated)

    def call(task: tuple[np.ndarray, np.ndarray]) -> Run:
        settings, place = task
        params = plan.params({name: values[settings] for name, values in numbers.items()})
        numbered = (runs.start + place).astype(np.int32)
        return kernel(params, _of_runs(script, by_run, place), seed_key(seed), numbered, opening)

    played = devices.map(call, list(itertools.product(rows, places)), progress, plan.float64)

    def join(*parts: np.ndarray) -> np.ndarray:
        whole = np.block(
            [list(parts[start : start + len(places)]) for start in range(0, len(parts), len(places))]
        )
        return np.ascontiguousarray(whole[..., :count, : len(runs)])

    return jax.tree.map(join, *played)


def _play(
    game: Game,
    by_run: PyTree,
    at_once: bool,
    params: Params,
    script: Script,
    seed: Array,
    runs: Int[Array, "batch run"],
    opening: Opening | None,
) -> Run:
    def each(function: Callable[[PyTree], Run], items: PyTree) -> Run:
        return jax.vmap(function)(items) if at_once else jax.lax.map(function, items)

    def setting(params: Params) -> Run:
        def batch(number: Array) -> Run:
            group = runs[number, 0] // _runs_per_bank(game) if game.sharing is Sharing.RELABELLED else 0
            play = partial(play_run, game, params, group=group, opening=opening)
            return jax.vmap(play, (by_run, None, 0), -1)(_of_runs(script, by_run, number), seed, runs[number])

        return each(batch, jnp.arange(len(runs)))

    def runs_last(array: Array) -> Array:
        array = array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
        return jnp.moveaxis(array, (0, 1), (-3, -2)).reshape(*array.shape[2:-1], len(array), -1)

    return jax.tree.map(runs_last, each(setting, params))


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

    return jax.tree.map(own, by_run, script, is_leaf=lambda axis: axis is None)


def _padded_range(count: int, multiple: int) -> np.ndarray:
    """Repeating the last number gives the last call the shape of the others, and so their kernel."""
    return np.minimum(np.arange(math.ceil(count / multiple) * multiple), count - 1)


def _even_share(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))
