"""From the kernels' arrays to the finished games that measures and tables are made from."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import PyTree

from rsa_jax.experiment.world import World
from rsa_jax.game.post_test import PostTest
from rsa_jax.game.repair import added_words
from rsa_jax.game.run import Run
from rsa_jax.game.script import Script
from rsa_jax.measures.games import MISSING, ByTrial, Descriptions, FinishedGames, TrialArrays
from rsa_jax.runner.structure import Structure

AUDIENCES = ("in_group", "out_group")


@dataclass(frozen=True)
class SimulatedGames(FinishedGames):
    """Finished games with what only a simulation's tables need. The meetings are the trials' pairs."""

    world: World
    #: Which of the pair speaks.
    side: ByTrial
    #: Arrays by run, agent, audience and target.
    post_test: PostTest | None


def as_games(
    structure: Structure, played: Run, script: Script, numbers: Mapping[str, np.ndarray]
) -> SimulatedGames:
    """Put the runs of all settings on one first axis, and split each episode into its blocks."""
    settings, runs = played.ess.shape
    blocks = structure.schedule.blocks, structure.schedule.block_size

    def runs_first(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array.reshape(*array.shape[:-2], -1), -1, 0)

    def in_blocks(array: np.ndarray) -> np.ndarray:
        return array.reshape(*array.shape[:2], *blocks, *array.shape[3:])

    def for_each_setting(array: PyTree) -> np.ndarray:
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
    world, membership = structure.world, np.array(structure.society.membership)
    recorded = jax.tree.map(lambda array: runs_first(in_blocks(array)), played.trials)
    trials = TrialArrays(**recorded._asdict() | {"repairs": recorded.repairs and recorded.repairs.utterances})
    post_test = jax.tree.map(runs_first, played.post_test)
    side, seats = in_blocks(side)[None], pairs[:, :, :, None, None]
    speaker, listener = (np.where(side == each, seats[..., 0], seats[..., 1]) for each in (0, 1))
    measured, length = {}, _lengths(world, trials.utterance)
    if trials.repairs is not None:
        measured["listener_messages"] = (trials.repairs >= 0).sum(axis=-1).astype(np.float32)
        length += added_words(world, trials.repairs)
    generation, society = None, structure.society
    if script.generation is not None or not society.is_closed:
        generation = (
            np.zeros((1, 1, 1), int) if script.generation is None else for_each_setting(script.generation)
        )
        generation = np.where(society.present(np.arange(society.episodes)), generation, MISSING)
    if trials.membership is not None:
        # The chance that the two players give to their partner's true community.
        true = np.take(membership, seats[..., ::-1, None], mode="clip")
        measured["membership"] = np.take_along_axis(trials.membership, true, axis=-1).mean(axis=(-2, -1))
    return SimulatedGames(
        trials=trials,
        played=happened,
        length=length,
        correct=trials.response == trials.target,
        speaker=np.broadcast_to(speaker, trials.target.shape),
        listener=np.broadcast_to(listener, trials.target.shape),
        pairs=pairs,
        communities=structure.society.communities,
        membership=membership[None],
        contains=world.contains,
        audiences={}
        if post_test is None
        else _audiences(world, post_test, society.present(society.episodes - 1)),
        params=params | {name: for_each_setting(values) for name, values in script.agent_params.items()},
        measured=measured,
        generation=generation,
        world=world,
        side=side,
        post_test=post_test,
    )


def expected_length(world: World, post_test: PostTest) -> np.ndarray:
    return (np.asarray(post_test.speaking) * world.lengths).sum(axis=-1)


def _audiences(world: World, post_test: PostTest, present: np.ndarray) -> dict[str, Descriptions]:
    expected = expected_length(world, post_test), np.asarray(post_test.expected_accuracy)
    return {
        name: Descriptions(*(each[:, present, audience].reshape(len(each), -1) for each in expected))
        for audience, name in enumerate(AUDIENCES)
    }


def _lengths(world: World, utterance: ByTrial) -> ByTrial:
    # Utterances are in order of length, and a few comparisons are much faster than a lookup.
    length = np.ones_like(utterance)
    for step in np.repeat(np.arange(1, len(world.lengths)), np.diff(world.lengths)).tolist():
        length += utterance >= step
    return length
