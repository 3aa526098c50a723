"""What the players of known games believed after each trial."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
from jax import Array

from rsa_jax.experiment.schema import Experiment
from rsa_jax.fitting.likelihood import Likelihood
from rsa_jax.fitting.model import Model
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import RandomKeys, Use, seed_key
from rsa_jax.game.loop import Game, Loop
from rsa_jax.game.script import Script
from rsa_jax.model.meanings import Params


def replayed_beliefs(experiment: Experiment, trials: pd.DataFrame) -> pd.DataFrame:
    """For one run's trials, the columns of a result's `beliefs` that tell agents, words and trials apart."""
    likelihood = Likelihood(Model(experiment), trials, None, experiment.seed)
    encoded, plan = likelihood.encoded, likelihood.plan
    game = replace(likelihood.replayer(plan).game, record=("beliefs",))
    script = jax.tree.map(lambda of_games: of_games[0], encoded.played.script)
    with likelihood.precision():
        params = {name: np.asarray(value, float) for name, value in likelihood.model.numbers.items()}
        lexicons = compiled(_lexicons, game)(params, script, seed_key(experiment.seed))
    rows, world = encoded.records.rows, encoded.world
    speaks = encoded.trials.side[:, None] == np.arange(2)
    record, side, word, meant = np.indices((len(rows), 2, *world.shape)).reshape(4, -1)
    return pd.DataFrame(
        {
            **{name: rows[name].to_numpy()[record] for name in ("episode", "trial")},
            "agent": np.where(speaks, rows[["speaker"]], rows[["listener"]])[record, side],
            "word": np.array(world.words)[word],
            "object": np.array(world.objects)[meant],
            "meaning": np.asarray(lexicons)[encoded.places[1:]].ravel(),
        }
    )


def _lexicons(game: Game, params: Params, script: Script, seed: Array) -> Array | None:
    keys = RandomKeys(seed, 0)
    loop = Loop(game, params, script, keys, game.agent.precompute(params, keys.key(Use.PRECOMPUTE)))
    return loop.play(loop.start())[1].lexicons
