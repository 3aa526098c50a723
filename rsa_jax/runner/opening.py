"""Working out a setting's `Opening`.

A rough first pass lists the states that many pairs pass through. A second gives each of them as many
lexicons as its share of the pairs deserves.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree
from scipy.special import softmax

from rsa_jax.game.agents import AgentState, Reasoner
from rsa_jax.game.compiling import compiled
from rsa_jax.game.loop import Game
from rsa_jax.game.opening import ROOT, UNLISTED, Opening
from rsa_jax.game.state_table import Chances, Flow, Merging, Spread, StateTable, in_calls, log_chances
from rsa_jax.inference.bank import Bank
from rsa_jax.inference.engine import MemoryShape, Pooling
from rsa_jax.inference.streamed_bank import Chunks, StreamedBank
from rsa_jax.model.meanings import Params
from rsa_jax.model.symmetry import Relabellings, Symmetries
from rsa_jax.runner.plan import Plan

CHUNK_SIZE = 2**12
#: In multiples of the effort: the lexicons for a near-tie that every pair meets, and the least for any state.
MOST_FACTOR, LEAST_FACTOR = 1024, 4
#: Chances that no alpha sharpens need this share of the lexicons.
BLUNT_SHARE = 1 / 16
STATES_AT_ONCE = 32
#: Rarer histories are left out: by the first chance up to this effort, and by the second above it.
LOW_EFFORT, LEAST_CHANCES = 2**12, (2**-10, 2**-12)
#: Every table has this many nodes, so that all settings share a kernel.
NODES = 4096
#: Where a trial has more outcomes, pairs part ways at once.
MOST_OUTCOMES = 256
#: The latest ones are kept for a setting's other shards, and for calls with another seed or number of runs.
KEPT_OPENINGS = 8

#: For each node, the one whose history is the same but for the names of words; −1 if that is not listed.
Images = Int[np.ndarray, "node renaming"]


class Nodes(NamedTuple):
    states: AgentState
    #: Which of the pair speaks next; −1 after the last trial.
    side: Int[np.ndarray, " node"]
    #: The share of pairs that pass through it, or less if the speaker's choice is not in doubt.
    stake: Float[np.ndarray, " node"]
    #: Counted from 0, with −1 for a node that is not listed.
    children: Int[np.ndarray, "node context target utterance response"]
    images: Images


def find_opening(plan: Plan, params: Params, spread: Spread = map) -> Opening | None:
    """None where a table would not serve."""
    structure, experiment, engine = plan.structure, plan.structure.experiment, plan.engine
    if not (engine and engine.uses_opening) or engine.theory.marginal or structure.outcomes > MOST_OUTCOMES:
        return None
    if experiment.kinds or structure.schedule.repairs or structure.periods.changes:
        return None
    # One table's noise is the same for everyone, so it needs to know which ties are exact.
    symmetries = structure.prior.symmetries(structure.world, biased=bool(params["bias"]))
    fixed_trials = structure.design and structure.design.trials.played is not None
    if symmetries is None or experiment.has_code or experiment.vary or fixed_trials:
        return None
    dyad = MemoryShape(trials=structure.schedule.trials)
    model = engine.theory, structure.unpooled_sites, dyad, Pooling.NONE
    # The table only counts observations, for which the smallest bank will do.
    counting = Game(Reasoner(Bank(*model, 2)), structure.schedule, dyad, feedback=experiment.feedback)
    finder = _Finder(
        counting=counting,
        game=replace(counting, agent=Reasoner(StreamedBank(*model, CHUNK_SIZE))),
        merging=plan.merging,
        symmetries=symmetries,
        effort=plan.effort,
        with_moments=engine.takes_known_moments,
        numbers=tuple((name, np.asarray(value).tobytes()) for name, value in params.items()),
        params=params,
        spread=spread,
    )
    return _found_by(finder)


@lru_cache(KEPT_OPENINGS)
def _found_by(finder: _Finder) -> Opening:
    nodes = _listed(finder.explore(StateTable(finder.counting, finder.params, finder.merging)))
    children = np.where(nodes.children < 0, UNLISTED, ROOT + nodes.children).astype(np.int32)
    opening = Opening(
        *finder.chances(nodes), children, *(finder.moments(nodes) if finder.with_moments else ())
    )
    rows = ROOT, NODES - ROOT - len(children)
    return jax.tree.map(lambda each: np.pad(each, [rows, *[(0, 0)] * (each.ndim - 1)]), opening)


@dataclass(frozen=True)
class _Finder:
    """All that an opening depends on. No seed is among it."""

    counting: Game
    game: Game
    merging: Merging
    symmetries: Symmetries
    effort: int
    with_moments: bool
    #: `params` in a form that can be hashed.
    numbers: tuple[tuple[str, bytes], ...]
    params: Params = field(compare=False)
    spread: Spread = field(compare=False)

    @cached_property
    def renamings(self) -> Relabellings:
        """A game shows the objects in an order of its own, so only words can be renamed."""
        table = self.symmetries.table
        of_words = (table.objects == np.arange(table.objects.shape[1])).all(axis=1)
        return Relabellings(*(each[of_words] for each in table))

    def explore(self, table: StateTable) -> Iterator[Nodes]:
        """The common states before each trial and after the last, each numbered within its own trial."""
        flow, images = Flow(table), np.zeros((1, len(self.renamings.words)), int)
        for _ in range(self.game.schedule.trials):
            states, side = table.states, np.full(len(table), table.side)
            chances = self._rough_chances(states, side, images)
            doubt = np.sqrt(1 - chances.speaking.max(axis=-1)) + BLUNT_SHARE
            stake = (flow.scenes * doubt).sum(axis=(1, 2))
            children = flow.advance(chances, LEAST_CHANCES[self.effort > LOW_EFFORT])
            yield Nodes(states, side, stake, children, images)
            if children.max() < 0:
                return
            images = self._images_of_children(children, images)
        stake, none = BLUNT_SHARE * flow.mass.sum(axis=1), np.full((len(table), *table.outcomes), -1)
        yield Nodes(table.states, np.full(len(table), -1), stake, none, images)

    def chances(self, nodes: Nodes) -> Chances:
        chunks = self._chunks(nodes.stake) * (nodes.side >= 0)
        found = self._each(_log_chances, (nodes.states, nodes.side), chunks)
        pooled = self._pooled_chances(Chances(*found), nodes.images, chunks)
        return Chances(*(softmax(each, axis=-1).astype(np.float32) for each in pooled))

    def moments(self, nodes: Nodes) -> tuple[np.ndarray, np.ndarray]:
        chunks = self._chunks(nodes.stake) * (nodes.side < 0)
        means, products = self._each(_moments, nodes.states, chunks)
        return (
            _pooled(means, nodes.images, chunks, self.renamings.words, axes=(2,)).astype(np.float32),
            _pooled(products, nodes.images, chunks, self.renamings.words, axes=(2, 4)).astype(np.float32),
        )

    def _rough_chances(self, states: AgentState, side: np.ndarray, images: Images) -> Chances:
        """Softened as far as two estimates differ, so that noise hides no near-tie."""
        chunks = self._chunks(np.zeros(len(side)))
        one, other = (
            Chances(*self._each(_log_chances, (states, side), chunks, first)) for first in (0, chunks[0])
        )
        mean = self._pooled_chances(jax.tree.map(lambda a, b: (a + b) / 2, one, other), images, chunks)
        noise = np.ptp(one.speaking - other.speaking, axis=-1, keepdims=True) / 4
        noise = _pooled(noise, images, chunks, self.renamings.words, axes=())
        return Chances(softmax(mean.speaking / (1 + noise), axis=-1), softmax(mean.listening, axis=-1))

    def _chunks(self, stake: np.ndarray) -> Int[np.ndarray, " node"]:
        return np.ceil(np.maximum(LEAST_FACTOR, MOST_FACTOR * stake) * self.effort / CHUNK_SIZE).astype(int)

    def _each(
        self, function: Callable[..., PyTree], rows: PyTree, chunks: np.ndarray, first: int = 0
    ) -> PyTree:
        """A kernel's results for each row, on at least its own number of chunks; 0 if it wants none."""
        kernel, wanted = compiled(function, self.game), max(1, np.count_nonzero(chunks))
        # Rows of like need go into one call.
        order = np.argsort(-chunks, kind="stable")[:wanted]

        def call(some: tuple[PyTree, np.ndarray]) -> PyTree:
            return kernel(Chunks(self.params, int(first), int(max(1, some[1].max()))), some[0])

        def in_place(found: np.ndarray) -> np.ndarray:
            every = np.zeros((len(chunks), *found.shape[1:]))
            every[order] = found
            return every

        in_order = jax.tree.map(lambda each: each[order], (rows, chunks))
        return jax.tree.map(in_place, in_calls(call, in_order, STATES_AT_ONCE, self.spread))

    def _pooled_chances(self, logs: Chances, images: Images, weights: np.ndarray) -> Chances:
        return Chances(
            _pooled(logs.speaking, images, weights, self.renamings.utterances, axes=(3,)),
            _pooled(logs.listening, images, weights, self.renamings.utterances, axes=(2,)),
        )

    def _images_of_children(self, children: np.ndarray, images: Images) -> Images:
        """A child's image is where the renamed edge leads from its parent's image."""
        found = np.full((children.max() + 1, len(self.renamings.words)), -1)
        for own, image, renaming in zip(found.T, images.T, self.renamings.utterances, strict=True):
            reached = children[image].take(renaming, axis=3)
            known = (children >= 0) & (reached >= 0) & (image >= 0)[:, None, None, None, None]
            own[children[known]] = reached[known]
        return found


def _listed(trials: Iterator[Nodes]) -> Nodes:
    """The nodes of as many trials as fit, numbered throughout."""
    parts, first = [], 0
    for nodes in trials:
        end = first + len(nodes.side)
        fits = ROOT + end + nodes.children.max() < NODES
        children = np.where(fits & (nodes.children >= 0), end + nodes.children, -1)
        parts.append(
            nodes._replace(children=children, images=np.where(nodes.images < 0, -1, first + nodes.images))
        )
        if not fits:
            break
        first = end
    return jax.tree.map(lambda *each: np.concatenate(each), *parts)


def _pooled(
    values: np.ndarray, images: Images, weights: np.ndarray, renamings: np.ndarray, axes: tuple[int, ...]
) -> np.ndarray:
    """The weighted mean over each node's images, which makes true ties exact. `axes` are those to rename."""
    total, count = np.zeros(values.shape), np.zeros(len(values))
    for image, renaming in zip(images.T, renamings, strict=True):
        renamed, weight = values[image], weights[image] * (image >= 0)
        for axis in axes:
            renamed = renamed.take(renaming, axis)
        total += (weight * renamed.T).T
        count += weight
    return (total.T / np.maximum(count, 1)).T


def _log_chances(game: Game, chunks: Chunks, rows: tuple[AgentState, Array]) -> tuple[Array, Array]:
    fewer = jnp.maximum(jnp.minimum(chunks.length, LEAST_FACTOR), 2 * BLUNT_SHARE * chunks.length).astype(
        jnp.int32
    )

    def of_one(states: AgentState, side: Array) -> tuple[Array, Array]:
        speaking, _ = log_chances(game, chunks, side, states)
        _, listening = log_chances(game, chunks._replace(length=fewer), side, states)
        return speaking, listening

    return jax.vmap(of_one)(*rows)


def _moments(game: Game, chunks: Chunks, states: AgentState) -> tuple[Array, Array]:
    assert isinstance(game.agent, Reasoner) and isinstance(game.agent.engine, StreamedBank)
    return jax.vmap(jax.vmap(game.agent.engine.moments, (None, 0)), (None, 0))(chunks, states.knowledge)
