"""A predictive check: the fitted model plays the data's own design, and makes its own choices."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
from jax import Array

from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.replaying import Played
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import RandomKeys, Use, seed_key
from rsa_jax.game.loop import Game, Loop, Trials
from rsa_jax.game.repair import added_words
from rsa_jax.model.meanings import Params

#: A small corpus is played over again until there are about this many games, or a fifth of that if sampled.
GAMES = 200


def free_play(likelihood: Likelihood, values: np.ndarray) -> pd.DataFrame:
    """Trials with the data's players, targets and contexts, for each of some `copy` of every game."""
    encoded, plan = likelihood.encoded, likelihood.plan_at(values)
    game = likelihood.replayer(plan).game
    game = replace(game, schedule=replace(game.schedule, fixed=False), record=(), learns_unanswered=None)
    rows, world, copies = encoded.records.rows, encoded.world, []
    for copy in range(-(-GAMES // (5 if plan.effort else 1) // len(likelihood.games))):
        seed = likelihood.seed ^ (copy + 1) << 8
        trials = likelihood.by_record(
            plan, compiled(_play, game), likelihood.model.setting(values), seed_key(seed)
        )
        said, chosen, target = (
            np.asarray(each, int) for each in (trials.utterance, trials.response, trials.target)
        )
        table = rows[["run", "episode", "block", "trial", "speaker", "listener", "pair", "excluded"]].assign(
            run=rows["run"] + f", copy {copy + 1}",
            target=pd.Categorical.from_codes(target, world.objects),
            utterance=pd.Categorical.from_codes(said, world.utterances),
            response=pd.Categorical.from_codes(chosen, world.objects),
            length=world.lengths[said]
            + added_words(world, trials.repairs and trials.repairs.utterances.astype(int)),
            correct=chosen == target,
        )
        previous = table.groupby(["run", "episode", "pair", "target"], observed=True)["utterance"].shift()
        repeated = (previous == table["utterance"]).astype(float).where(previous.notna())
        copies.append(table.assign(repeated=repeated).drop(columns="pair").astype({"excluded": bool}))
    return pd.concat(copies, ignore_index=True)


def _play(game: Game, params: Params, played: Played, seed: Array) -> Trials:
    precomputed = game.agent.precompute(params, RandomKeys(seed, played.number[0]).key(Use.PRECOMPUTE))

    def one(own: Played) -> Trials:
        script = own.script._replace(
            trials=own.script.trials._replace(utterance=None, response=None, repairs=None)
        )
        loop = Loop(game, params, script, RandomKeys(seed, own.number), precomputed)
        return loop.play(loop.start())[1]

    return jax.vmap(one)(played)
