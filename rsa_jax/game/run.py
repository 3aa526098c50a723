"""One whole simulated run, as a pure function."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rsa_jax.game.keys import RandomKeys, Use, seed_key
from rsa_jax.game.loop import Game, Loop, Trials
from rsa_jax.game.opening import Opening
from rsa_jax.game.post_test import PostTest, play_post_test
from rsa_jax.game.script import Script
from rsa_jax.inference.engine import Precomputed, Sharing
from rsa_jax.model.meanings import Params


class Run(NamedTuple):
    trials: Trials
    post_test: PostTest | None
    #: The harmonic mean of the agents' effective sample sizes.
    ess: Array | np.ndarray


def shared_by_everyone(game: Game, params: Params) -> Precomputed | None:
    """The tables that all the runs of a setting can use, if there are any."""
    if game.sharing is not Sharing.EVERYONE:
        return None
    return game.agent.precompute(params, RandomKeys(seed_key(0), 0).key(Use.PRECOMPUTE))


def play_run(
    game: Game,
    params: Params,
    script: Script,
    seed: Array,
    run: ArrayLike = 0,
    group: ArrayLike = 0,
    opening: Opening | None = None,
    shared: Precomputed | None = None,
) -> Run:
    """Play run number `run` of a seed. Runs of one `group` use the same banks, and can share their tables."""
    # Shared banks never depend on the seed: their error is then no source of spread that `se` misses.
    shared_keys = RandomKeys(seed_key(0), group)
    if shared is None:
        shared = shared_by_everyone(game, params)
    loop = Loop(game, params, script, RandomKeys(seed, run), shared, shared_keys, opening)
    states, trials = loop.play(loop.start())
    post_test = play_post_test(loop, states) if game.post_test else None
    return Run(trials, post_test, 1 / jnp.mean(1 / jax.vmap(game.agent.ess)(states)))
