"""The trials of an episode: who speaks, and about what, among which objects."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from rsa_jax.experiment.world import World
from rsa_jax.game.keys import RandomKeys, Use
from rsa_jax.game.script import OPEN, ScriptedTrials
from rsa_jax.model.rules import cumulative, pick


class Trial(NamedTuple):
    #: Which of the pair speaks: 0 or 1.
    side: Array
    target: Array
    context: Array
    #: The speaker's random number and the listener's; None if both choices are fixed.
    uniforms: Float[Array, " 2"] | None
    #: The choices that the script fixes; `OPEN` or None where it does not.
    utterance: Array | None = None
    response: Array | None = None
    #: The same for each utterance that the speaker may add.
    repair_uniforms: Float[Array, " repair"] | None = None
    repairs: Array | None = None


@dataclass(frozen=True)
class Schedule:
    world: World
    blocks: int
    block_size: int
    targets: str
    swap_roles: str
    #: Contexts after these belong to a design's fixed trials, and are never drawn.
    drawn_contexts: int
    #: Whether the script fixes everything about every trial, so that nothing is drawn.
    fixed: bool = False
    #: How many times a listener may ask for more in one trial.
    repairs: int = 0

    @classmethod
    def of_known_trials(cls, world: World, trials: int, repairs: int) -> Schedule:
        return cls(world, 1, trials, "first", "never", len(world.contexts), fixed=True, repairs=repairs)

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
        self, keys: RandomKeys, episode: ArrayLike, pair: ArrayLike, number: Array, scripted: ScriptedTrials
    ) -> Trial:
        """One trial of one pair, with whatever its own entries of the script leave open drawn."""
        if self.fixed:
            # The gaps that pad a meeting are open, and any valid number will do for them.
            numbers = scripted.target, scripted.context, scripted.utterance, scripted.response
            target, context, utterance, response = (jnp.where(each == OPEN, 0, each) for each in numbers)
            return Trial(scripted.side, target, context, None, utterance, response, None, scripted.repairs)
        scene = keys.uniforms(Use.SCENE, episode, pair, number)
        block, place = jnp.divmod(number, self.block_size)
        side = unless_fixed(jnp.asarray(self.sides)[number], scripted.side)
        target = unless_fixed(self._target(keys, (episode, pair, block), place, scene[0]), scripted.target)
        context = unless_fixed(self.context(target, scene[1]), scripted.context)
        uniforms = keys.uniforms(Use.CHOICE, episode, pair, number)
        trial = Trial(side, target, context, uniforms, scripted.utterance, scripted.response)
        if not self.repairs:
            return trial
        more = jax.vmap(lambda turn: keys.uniforms(Use.REPAIR, episode, pair, number, turn)[0])
        return trial._replace(repair_uniforms=more(jnp.arange(self.repairs)), repairs=scripted.repairs)

    def with_constants(self, trial: Trial, scripted: ScriptedTrials) -> Trial:
        """With plain numbers for what never varies, so that agents work out nothing for the other cases."""
        first: Any = np.int32(0)
        if len(self.world.contexts) == 1:
            trial = trial._replace(context=first)
        if self.targets == "first" and scripted.target is None:
            trial = trial._replace(target=first)
        return trial

    def context(self, target: Array, uniform: Array) -> Array:
        """One of the contexts that show the target, each as likely as the others."""
        if self.drawn_contexts == 1:
            return jnp.int32(0)
        return pick(jnp.asarray(self.context_chances.cumsum(axis=1))[target], uniform).astype(jnp.int32)

    def _target(self, keys: RandomKeys, block: tuple, place: Array, uniform: Array) -> Array:
        objects = len(self.world.objects)
        if self.targets == "random":
            return pick(jnp.asarray(np.cumsum(self.world.object_prior)), uniform).astype(jnp.int32)
        if self.targets != "shuffled":
            return (place % objects if self.targets == "ordered" else 0 * place).astype(jnp.int32)
        draws = jax.vmap(lambda half: keys.uniforms(Use.ORDER, *block, half))(jnp.arange((objects + 1) // 2))
        draws, order, place = draws.ravel()[:objects], jnp.arange(objects), place % objects
        # The rank of this place's draw; a tie goes to the earlier place.
        return jnp.sum((draws < draws[place]) | ((draws == draws[place]) & (order < place)), dtype=jnp.int32)


def choose(chances: Float[Array, " option"], uniform: Array | None, scripted: Array | None) -> Array:
    """What the script fixes, or else what the random number falls on."""
    if uniform is None:
        return jnp.asarray(scripted)
    return unless_fixed(pick(cumulative(chances), uniform).astype(jnp.int32), scripted)


def unless_fixed(drawn: Array, scripted: Array | None) -> Array:
    return drawn if scripted is None else jnp.where(scripted == OPEN, drawn, scripted)
