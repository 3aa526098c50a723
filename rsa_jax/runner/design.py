"""An experiment's design as a script."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from rsa_jax.experiment.schema import DesignRow
from rsa_jax.experiment.society import Society
from rsa_jax.experiment.world import World
from rsa_jax.game.script import OPEN, ScriptedTrials, TrialRows, script_from_trials


class DesignScript(NamedTuple):
    pairs: Int[np.ndarray, "episode pair 2"]
    trials: ScriptedTrials
    #: By episode, pair and trial; a design of meetings alone has one for each meeting.
    conditions: np.ndarray


def script_of_design(rows: tuple[DesignRow, ...], society: Society, world: World) -> DesignScript:
    contexts = {context: number for number, context in enumerate(world.contexts)}
    table = TrialRows(
        speaker=np.array([society.agent_index(row.speaker) for row in rows]),
        listener=np.array([society.agent_index(row.listener) for row in rows]),
        episode=np.array([row.episode - 1 for row in rows]),
        block=np.array([(row.block or 1) - 1 for row in rows]),
        target=np.array([world.object_index(row.target) if row.target else OPEN for row in rows]),
        context=np.array(
            [contexts[world.context_objects(row.context)] if row.context else OPEN for row in rows]
        ),
    )
    scripted = script_from_trials(table, len(society.agents))
    pairs, trials = jax.tree.map(lambda of_runs: of_runs[0], (scripted.pairs, scripted.trials))
    conditions = np.full(trials.played.shape, None, object)
    conditions[scripted.places[1:]] = [row.condition for row in rows]
    if rows[0].block:
        return DesignScript(pairs, trials, conditions)
    # Each row is a whole meeting, and its speaker sits first, so as to speak first.
    return DesignScript(np.where(trials.side == 1, pairs[..., ::-1], pairs), ScriptedTrials(), conditions)
