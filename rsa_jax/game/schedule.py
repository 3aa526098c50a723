"""The trials of an episode: who speaks, and about what, among which objects."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from rsa_jax.experiment.checks import episode_shape
from rsa_jax.experiment.schema import DesignRow, Experiment
from rsa_jax.experiment.society import Society
from rsa_jax.experiment.world import World, build_world
from rsa_jax.game.dice import Dice, Use
from rsa_jax.model.rules import pick

OPEN = -1


class Script(NamedTuple):
    """What a design fixes about each trial. `OPEN` leaves a target or context to be drawn."""

    played: Bool[np.ndarray, "episode pair trial"]
    side: Int[np.ndarray, "episode pair trial"]
    target: Int[np.ndarray, "episode pair trial"]
    context: Int[np.ndarray, "episode pair trial"]


class Trial(NamedTuple):
    #: Which of the pair speaks: 0 or 1.
    side: Array
    target: Array
    context: Array
    #: The speaker's random number and the listener's.
    uniforms: Float[Array, " 2"]
    #: The utterance and the response, where they are already known; else `OPEN`.
    known: Int[Array, " 2"] | None = None


@dataclass(frozen=True)
class Schedule:
    world: World
    blocks: int
    block_size: int
    targets: str
    swap_roles: str
    #: Contexts after these belong to a design's fixed trials, and are never drawn.
    drawn_contexts: int

    @property
    def trials(self) -> int:
        return self.blocks * self.block_size

    @cached_property
    def sides(self) -> Int[np.ndarray, " trial"]:
        period = {"never": self.trials, "block": self.block_size, "trial": 1}[self.swap_roles]
        return (np.arange(self.trials) // period % 2).astype(np.int32)

    @cached_property
    def context_chances(self) -> Float[np.ndarray, "target context"]:
        shown = self.world.in_context.T & (np.arange(len(self.world.contexts)) < self.drawn_contexts)
        return shown / shown.sum(axis=1, keepdims=True)

    def block_orders(self) -> tuple[Int[np.ndarray, "order trial"], Float[np.ndarray, " order"]]:
        """Every sequence of targets that a block can have, with its chance."""
        objects = range(len(self.world.objects))
        if self.targets == "random":
            return np.array(objects)[:, None], np.array(self.world.object_prior)
        orders = (
            list(itertools.permutations(objects)) if self.targets == "shuffled" else [range(self.block_size)]
        )
        return np.array(orders), np.full(len(orders), 1 / len(orders))

    def draw(
        self, dice: Dice, episode: ArrayLike, pair: ArrayLike, number: Array, script: Script | None
    ) -> Trial:
        """One trial of one pair. `script`, if any, is that trial's."""
        scene = dice.uniforms(Use.SCENE, episode, pair, number)
        block, place = jnp.divmod(number, self.block_size)
        side, target = (
            jnp.asarray(self.sides)[number],
            self._target(dice, (episode, pair, block), place, scene[0]),
        )
        if script is not None:
            side, target = jnp.asarray(script.side), jnp.where(script.target == OPEN, target, script.target)
        context = self.context(target, scene[1])
        if script is not None:
            context = jnp.where(script.context == OPEN, context, script.context)
        return Trial(side, target, context, dice.uniforms(Use.CHOICE, episode, pair, number))

    def context(self, target: Array, uniform: Array) -> Array:
        """One of the contexts that show the target, each as likely as the others."""
        if self.drawn_contexts == 1:
            return jnp.int32(0)
        return pick(jnp.asarray(self.context_chances.cumsum(axis=1))[target], uniform).astype(jnp.int32)

    def _target(self, dice: Dice, block: tuple, place: Array, uniform: Array) -> Array:
        objects = len(self.world.objects)
        if self.targets == "random":
            return pick(jnp.asarray(np.cumsum(self.world.object_prior)), uniform).astype(jnp.int32)
        if self.targets != "shuffled":
            return (place % objects if self.targets == "ordered" else 0 * place).astype(jnp.int32)
        draws = jax.vmap(lambda half: dice.uniforms(Use.ORDER, *block, half))(jnp.arange((objects + 1) // 2))
        draws, order, place = draws.ravel()[:objects], jnp.arange(objects), place % objects
        # The rank of this place's draw; a tie goes to the earlier place.
        return jnp.sum((draws < draws[place]) | ((draws == draws[place]) & (order < place)), dtype=jnp.int32)


def build_schedule(experiment: Experiment, world: World) -> Schedule:
    blocks, block_size = episode_shape(experiment, world)
    drawn = len(build_world(experiment).contexts)
    return Schedule(world, blocks, block_size, experiment.targets, experiment.swap_roles, drawn)


class Design(NamedTuple):
    pairs: Int[np.ndarray, "episode pair 2"]
    script: Script | None
    conditions: np.ndarray


def lay_out(rows: tuple[DesignRow, ...], society: Society, schedule: Schedule) -> Design:
    """A design's rows as arrays. In a design of meetings alone, a row's speaker speaks first."""
    meetings, world = _meetings(rows), schedule.world
    width = np.bincount([episode for episode, _ in meetings]).max()
    pairs = np.full((society.episodes, width, 2), len(society.agents), np.int32)
    shape = (society.episodes, width, schedule.trials)
    script = Script(np.zeros(shape, bool), *(np.full(shape, fill, np.int32) for fill in (0, OPEN, OPEN)))
    conditions, filled = np.full(shape, None, object), np.zeros(society.episodes, int)
    for (episode, _), own in meetings.items():
        seat = episode - 1, filled[episode - 1]
        filled[episode - 1] += 1
        pairs[seat], conditions[seat] = society.pair(own[0].speaker, own[0].listener), own[0].condition
        used = np.zeros(schedule.blocks, int)
        for row in own if own[0].block else ():
            block = (row.block or 1) - 1
            at = *seat, block * schedule.block_size + used[block]
            used[block] += 1
            script.played[at], script.side[at], conditions[at] = (
                True,
                row.speaker != own[0].speaker,
                row.condition,
            )
            script.target[at] = world.object_index(row.target) if row.target else OPEN
            script.context[at] = (
                world.contexts.index(world.context_objects(row.context)) if row.context else OPEN
            )
    return Design(pairs, script if rows[0].block else None, conditions)


def _meetings(rows: tuple[DesignRow, ...]) -> dict[tuple[int, frozenset[str]], list[DesignRow]]:
    meetings = defaultdict(list)
    for row in rows:
        meetings[row.episode, frozenset((row.speaker, row.listener))].append(row)
    return meetings
