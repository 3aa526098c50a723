"""From the kernels' arrays to the finished games that measures and tables are made from."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from rsa_jax.game.run import Run
from rsa_jax.game.script import Script
from rsa_jax.measures.games import Games
from rsa_jax.runner.structure import Structure


def as_games(structure: Structure, played: Run, script: Script, numbers: Mapping[str, np.ndarray]) -> Games:
    """Put the runs of all settings on one first axis, and split each episode into its blocks."""
    settings, runs = played.ess.shape
    blocks = structure.schedule.blocks, structure.schedule.block_size

    def runs_first(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array.reshape(*array.shape[:-2], -1), -1, 0)

    def in_blocks(array: np.ndarray) -> np.ndarray:
        return array.reshape(*array.shape[:2], *blocks, *array.shape[3:])

    def for_each_setting(array: Any) -> np.ndarray:
        return np.concatenate([array] * settings)

    pairs = for_each_setting(script.pairs) if np.ndim(script.pairs) == 4 else np.asarray(script.pairs)[None]
    side, happened = (
        structure.schedule.sides[None, None],
        (pairs[..., 0] < len(structure.society.agents))[..., None, None],
    )
    if script.trials.played is not None:
        side, happened = script.trials.side, in_blocks(script.trials.played)[None]
    params = {
        name: np.repeat(values, runs, axis=0) if settings > 1 and np.ptp(values, axis=0).any() else values[:1]
        for name, values in numbers.items()
    }
    return Games(
        world=structure.world,
        society=structure.society,
        trials=jax.tree.map(lambda array: runs_first(in_blocks(array)), played.trials),
        post_test=jax.tree.map(runs_first, played.post_test),
        pairs=pairs,
        side=in_blocks(side)[None],
        played=happened,
        params=params | {name: for_each_setting(values) for name, values in script.agent_params.items()},
    )
