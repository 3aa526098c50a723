"""One whole simulated run, as a pure function."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rsa_jax.game.dice import Dice, Use, seed_key
from rsa_jax.game.loop import Game, Loop, Trials
from rsa_jax.game.post_test import PostTest, play_post_test
from rsa_jax.game.script import Script
from rsa_jax.model.meanings import Params


class Run(NamedTuple):
    trials: Trials
    post_test: PostTest | None
    #: The harmonic mean of the agents' effective sample sizes.
    ess: Any


def play_run(
    game: Game, params: Params, script: Script, seed: Array, run: ArrayLike = 0, group: ArrayLike = 0
) -> Run:
    """Play run number `run` of a seed. Runs of one `group` use the same banks, and can share their tables."""
    # Shared kits never depend on the seed: their error is then no source of spread that `se` misses.
    shared = Dice(seed_key(0), group)
    kit = game.agent.prepare(params, shared.key(Use.KIT)) if game.sharing == "setting" else None
    loop = Loop(game, params, script, Dice(seed, run), kit, shared)
    minds, trials = loop.play(loop.start())
    post_test = play_post_test(loop, minds) if game.post_test else None
    return Run(trials, post_test, 1 / jnp.mean(1 / jax.vmap(game.agent.ess)(minds)))
