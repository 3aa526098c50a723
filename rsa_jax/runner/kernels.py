"""Batching whole runs from outside: how many go into one call, and how the calls are laid out."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rsa_jax.game.dice import seed_key
from rsa_jax.game.loop import Game
from rsa_jax.game.run import Run, play_run
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.inference.batching import over_rows
from rsa_jax.runner.compiling import compiled
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.plan import Plan

#: Run k shares its banks with runs k ± 32, k ± 64, ..., so a small job shares none.
BANK_GROUPS = 32
#: Roughly how much `work` a core does in a second.
WORK_PER_SECOND = 5e8


class Layout(NamedTuple):
    """The shape of one call: settings, by groups of runs, by the runs of a group."""

    settings: int
    groups: int
    width: int


def work(plan: Plan) -> float:
    """About how many lexicon weights one run updates, the unit in which jobs are cut up."""
    structure, method = plan.structure, plan.method
    cells = structure.cells
    per_lexicon = {"particles": 2 * cells, "svi": cells + method.effort / 4, "nuts": 1000 * cells}.get(
        method.engine, 1
    )
    if plan.own_tables or (method.fades and method.pooling != "none" and method.engine == "bank"):
        per_lexicon *= 8
    if method.engine == "enumerate":
        per_lexicon += method.effort / 2
    return 2 * structure.trials_per_run * (plan.lexicons * per_lexicon + 2 * cells)


def bytes_per_run(plan: Plan) -> int:
    """What one run's pairs keep in use while they play."""
    structure, game = plan.structure, plan.game
    cells = structure.cells
    floats = 1
    if plan.method.engine in ("particles", "svi", "nuts"):
        floats = 8 * cells + len(structure.society.agents) * (game.horizon.partners + 3) * max(
            structure.sites.sizes
        )
    elif plan.own_tables:
        floats = 8 * cells * len(structure.world.contexts) + plan.method.effort * (
            plan.method.engine == "enumerate"
        )
    elif len(structure.world.contexts) > 16:
        floats = cells
    return 8 * game.tile * (plan.lexicons * floats + cells)


def choose_layout(plan: Plan, settings: int, runs: int, devices: Devices) -> Layout:
    """On a CPU, a group fills the cache and a call is brief. On an accelerator, a call fills memory."""
    fit = max(1, devices.room // bytes_per_run(plan))
    if plan.game.sharing == "tile":
        groups = min(BANK_GROUPS, runs)
        width = -(-runs // groups)
    else:
        # Matrix products need a few dozen rows to be worth their packing.
        widest = max(fit, 32) if plan.method.engine == "enumerate" and plan.game.sharing == "setting" else fit
        groups = -(-runs // widest)
        width = -(-runs // groups)
    if devices.accelerated:
        kit = 100 * plan.lexicons * 4 * (plan.game.sharing == "tile")
        per_call = devices.room // (width * bytes_per_run(plan) + kit)
    else:
        per_call = int(0.1 * WORK_PER_SECOND / (width * work(plan)))
    per_call = max(1, per_call)
    groups_per_call = _even_share(groups, per_call)
    return Layout(_even_share(settings, max(1, per_call // groups_per_call)), groups_per_call, width)


def play_runs(
    plan: Plan,
    numbers: Mapping[str, np.ndarray],
    script: Script,
    runs: np.ndarray,
    layout: Layout,
    devices: Devices,
    progress: float = 0,
) -> Run:
    """Every setting's runs, as arrays whose last two axes are setting and run."""
    game, count, seed = plan.game, len(numbers["alpha"]), plan.structure.experiment.seed
    places = _places(runs, layout.width, game.sharing == "tile")
    places = _pad(places, layout.groups).reshape(-1, layout.groups, layout.width)
    rows = _pad(np.arange(count), layout.settings).reshape(-1, layout.settings)
    by_run = _run_axes(script)
    kernel = compiled(_play, game, by_run, devices.accelerated)

    def call(task: tuple[np.ndarray, np.ndarray]) -> Run:
        params = {name: values[task[0]].astype(plan.float_type) for name, values in numbers.items()}
        own = _of_runs(script, by_run, task[1])
        numbered = runs[task[1]].astype(np.int32)
        return kernel(params, own, seed_key(seed), numbered)

    played = devices.map(
        call, [(some, block) for some in rows for block in places], progress, plan.method.precise
    )
    order = np.unique(places.ravel(), return_index=True)[1]
    in_order = np.array_equal(order, np.arange(len(runs)))

    def join(*parts: np.ndarray) -> np.ndarray:
        whole = np.block(
            [list(parts[start : start + len(places)]) for start in range(0, len(parts), len(places))]
        )
        return np.ascontiguousarray(
            whole[..., :count, : len(runs)] if in_order else whole[..., :count, order]
        )

    return jax.tree.map(join, *played)


def _play(
    game: Game, by_run: Any, at_once: bool, params: Any, script: Script, seed: Array, runs: Array
) -> Run:
    def each(function: Callable, items: Any) -> Any:
        return jax.vmap(function)(items) if at_once else jax.lax.map(function, items)

    def setting(params: Any) -> Run:
        def group(number: Array) -> Run:
            own = _of_runs(script, by_run, number)
            bank = runs[number, 0] % BANK_GROUPS if game.sharing == "tile" else 0
            return over_rows(
                lambda script, run: play_run(game, params, script, seed, run, bank), (by_run, 0), -1
            )(own, runs[number])

        return each(group, jnp.arange(len(runs)))

    def runs_last(array: Array) -> Array:
        array = array.astype(jnp.float32) if jnp.issubdtype(array.dtype, jnp.floating) else array
        return jnp.moveaxis(array, (0, 1), (-3, -2)).reshape(*array.shape[2:-1], len(array), -1)

    return jax.tree.map(runs_last, each(setting, params))


def _run_axes(script: Script) -> Any:
    """For `vmap`: 0 for the parts of a script that have runs on a first axis, and else None."""

    def axis(array: Any) -> Any:
        return 0 if np.ndim(array) == 4 else None

    return Script(axis(script.pairs), None, 0, ScriptedTrials(*map(axis, script.trials)))  # type: ignore[arg-type]


def _of_runs(script: Script, by_run: Any, index: Any) -> Script:
    """Index the parts of a script that differ between runs."""

    def own(axis: int | None, part: Any) -> Any:
        return part if axis is None else jax.tree.map(lambda each: each[index], part)

    return jax.tree.map(own, by_run, script, is_leaf=lambda axis: axis is None)


def _places(runs: np.ndarray, width: int, by_bank: bool) -> np.ndarray:
    """Positions in `runs`, a group to a row. Short rows repeat their last run."""
    positions = np.arange(len(runs))
    kinds = (
        [positions[runs % BANK_GROUPS == bank] for bank in np.unique(runs % BANK_GROUPS)]
        if by_bank
        else [positions]
    )
    return np.concatenate([_pad(kind, width).reshape(-1, width) for kind in kinds])


def _pad(array: np.ndarray, multiple: int) -> np.ndarray:
    """Padding gives the last call the shape of the others, so that it does not compile again."""
    return array[np.minimum(np.arange(math.ceil(len(array) / multiple) * multiple), len(array) - 1)]


def _even_share(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))
