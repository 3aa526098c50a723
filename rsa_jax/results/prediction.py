"""`predict`: what one agent would do next, after a history that the user gives."""

import difflib
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float

from rsa_jax.errors import ComputeError, InputError, unknown
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.world import World, index_of
from rsa_jax.game.agents import AgentState, Reasoner
from rsa_jax.game.compiling import compiled
from rsa_jax.game.keys import RandomKeys, seed_key
from rsa_jax.game.loop import Game, Loop, rows_of
from rsa_jax.game.script import Script, ScriptedTrials, TrialRows, script_from_trials
from rsa_jax.inference.engine import HIDDEN, Engine, Meeting, MemoryShape, Pooling
from rsa_jax.model.meanings import Params
from rsa_jax.registry import ENGINES
from rsa_jax.runner.devices import in_float32, in_float64
from rsa_jax.runner.effort import DEGENERATE_ESS, Checked, check_effort, is_automatic
from rsa_jax.runner.plan import Plan, make_plans
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.structure import Structure

FIELDS = ("role", "target", "utterance", "response", "partner", "community", "context")
UNKNOWN = "unknown"
#: One answer can afford an engine's greatest efforts.
EFFORTS_TO_TRY = 2
#: A history that leaves fewer effective lexicons than this needs more effort, or another engine.
LEAST_ESS = 50


@dataclass(frozen=True)
class Prediction:
    #: The chance of each utterance (columns) for each target (rows).
    speaker: pd.DataFrame
    #: The chance of each response (columns) to each utterance (rows).
    listener: pd.DataFrame
    #: The expected meaning of each word (rows) for each object (columns), for this partner.
    lexicon: pd.DataFrame | None
    #: The chance that this partner belongs to each community, where that is unknown.
    membership: pd.Series | None


def predict(
    experiment: str | Path | Experiment,
    history: Iterable[Mapping[str, Any]] | pd.DataFrame = (),
    partner: Any = None,
    community: Any = None,
    context: str | Iterable[str] | None = None,
    seed: int = 0,
) -> Prediction:
    """One agent's next choices with its latest partner, or with `partner`, who may be a stranger.

    A partner whose community is never given belongs to the agent's own, which is the first that
    the history names. The community "unknown" is inferred from how the partner talks.
    """
    experiment = load(experiment, seed=seed)
    if experiment.grid or experiment.vary:
        raise InputError("predict takes one agent in one setting, but the experiment has a [grid] or [vary]")
    structure = Structure(experiment)
    rows = [_read_row(number, row, structure) for number, row in enumerate(_records(history), 1)]
    asked = _context(structure.world, context)
    contexts = tuple(dict.fromkeys([asked, *(row["context"] for row in rows)]))
    world = replace(structure.world, contexts=contexts)
    script, meeting, names, memory_shape = _arrange(rows, partner, community, world, structure)
    structure = structure.for_known_trials(world, memory_shape)
    try_user_code(structure, check_values=True)
    speaking, listening, lexicon, membership, _ = _checked_answer(structure, script, meeting)
    shown = [world.objects[each] for each in asked]
    objects, utterances = pd.Index(world.objects), pd.Index(world.utterances, name="utterance")
    return Prediction(
        pd.DataFrame(speaking, objects.rename("target"), utterances).loc[shown],
        pd.DataFrame(listening, utterances, objects.rename("response")),
        None
        if lexicon is None
        else pd.DataFrame(lexicon, pd.Index(world.words, name="word"), objects.rename("object")),
        None
        if membership is None
        else pd.Series(membership[: len(names)], pd.Index(names, name="community")),
    )


class _Answer(NamedTuple):
    speaking: Float[Array, "target utterance"]
    listening: Float[Array, "utterance response"]
    lexicon: Float[Array, "word object"] | None
    membership: Float[Array, " community"] | None
    ess: Array | float


def _checked_answer(structure: Structure, script: Script, meeting: Meeting) -> _Answer:
    numbers = {name: np.asarray(value, float) for name, value in structure.experiment.numbers().items()}

    @cache
    def answer_by(plan: Plan) -> _Answer:
        discrete = plan.engine is not None and bool(structure.sites.discrete)
        shape, feedback = structure.memory_shape, structure.experiment.feedback
        game = Game(plan.agent, structure.schedule, shape, feedback=feedback, one_observer=True)
        # Discrete priors are cheap enough for float64, which keeps ties tied at any alpha.
        with in_float64(on_host=True) if discrete else in_float32():
            found = compiled(_think, game)(
                replace(plan, float64=discrete).params(numbers),
                seed_key(structure.experiment.seed),
                script,
                meeting,
            )
            return jax.tree.map(lambda each: np.asarray(each, float), found)

    def answer(plan: Plan) -> _Answer:
        found = answer_by(plan)
        # Where nothing is pooled, a stranger owes nothing to the history, however thin it left the sample.
        unpooled = plan.engine is not None and plan.engine.pooling is Pooling.NONE
        return (
            found._replace(ess=math.inf)
            if unpooled and meeting.slot == structure.memory_shape.episodes
            else found
        )

    def error(fine: _Answer, quarter: Plan) -> float:
        if fine.ess < LEAST_ESS:
            return math.inf
        coarse = answer(quarter)
        changes = fine.speaking - coarse.speaking, fine.listening - coarse.listening
        # Noise halves at four times the effort.
        return max(np.abs(each).max() for each in changes) / 2

    def check(engines: Mapping[str, type[Engine] | str]) -> Checked[_Answer]:
        (plan,), _ = make_plans(
            structure, {name: value[None] for name, value in numbers.items()}, engines=engines
        )
        # A prediction has no place to report its error, so it estimates none where the effort is set.
        if not is_automatic(plan):
            return Checked(answer(plan), plan, math.nan, True)
        return check_effort(plan, answer, error, EFFORTS_TO_TRY)

    untried = dict(ENGINES)
    checked = check(untried)
    with suppress(InputError):  # Raised once no other engine serves.
        while checked.error == math.inf and structure.experiment.inference == "auto":
            del untried[checked.plan.engine_name]
            checked = check(untried)
    if np.isnan(checked.answer.speaking).any() or np.isnan(checked.answer.listening).any():
        raise ComputeError("no prediction: the model diverged or gave NaN on this history")
    if checked.answer.ess < DEGENERATE_ESS or checked.error == math.inf:
        raise ComputeError("no prediction: the sample of lexicons degenerated on this history; raise effort")
    if not checked.within_tolerance:
        raise ComputeError(f"no prediction: {checked.complaint}")
    return checked.answer


def _think(game: Game, params: Params, key: Array, script: Script, meeting: Meeting) -> _Answer:
    agent, world = game.agent, game.schedule.world
    precomputed, context = agent.precompute(params, key), jnp.int32(0)
    loop = Loop(game, params, script, RandomKeys(key, 0), precomputed)

    def answer(states: AgentState) -> _Answer:
        state = rows_of(loop.play(states)[0], 0)
        ess, state = agent.ess(state), agent.meet(precomputed, state, meeting)
        speak, listen = (
            partial(choose, precomputed, state, context=context) for choose in (agent.speak, agent.listen)
        )
        speaking = jax.vmap(speak)(jnp.arange(len(world.objects)))
        listening = jax.vmap(listen)(jnp.arange(len(world.utterances)))
        lexicon = membership = None
        if isinstance(agent, Reasoner):
            lexicon = agent.mean_lexicon(precomputed, state)
            membership = agent.membership(precomputed, state) if game.memory_shape.hidden else None
        return _Answer(jax.nn.softmax(speaking), jax.nn.softmax(listening), lexicon, membership, ess)

    start = loop.start()
    if not isinstance(agent, Reasoner) or agent.symmetries is None:
        return answer(start)
    # The mean over relabellings treats interchangeable words exactly alike.
    relabellings = jnp.arange(min(64, len(agent.symmetries.table.words)), dtype=jnp.int32)
    answers = jax.lax.map(lambda each: answer(start._replace(relabelling=each[None])), relabellings)
    return jax.tree.map(lambda each: each.mean(axis=0), answers)


def _records(history: Any) -> list[Any]:
    if isinstance(history, Mapping | str):
        raise InputError("a history is a list of dicts, or a DataFrame, with one entry for each trial")
    return history.to_dict("records") if isinstance(history, pd.DataFrame) else list(history or ())


def _context(world: World, context: Any) -> tuple[int, ...]:
    return tuple(range(len(world.objects))) if context is None else world.context_objects(context)


def _read_row(number: int, row: Any, structure: Structure) -> dict[str, Any]:
    experiment, world = structure.experiment, structure.world
    try:
        if not isinstance(row, Mapping):
            raise InputError(f"expected a dict, found {row!r}")
        for name in row.keys() - set(FIELDS):
            if difflib.get_close_matches(str(name).lower(), set(FIELDS) - row.keys(), cutoff=0.85):
                raise unknown("field", name, FIELDS)
        given = {name: row[name] for name in FIELDS if name in row and np.all(pd.notna(row[name]))}
        if "role" not in given:
            raise InputError("role is missing")
        spoke = bool(index_of("role", given["role"], ("listener", "speaker")))
        needed = ["response"] * experiment.feedback if spoke else [experiment.learn_from]
        if experiment.agent != "rsa" or experiment.likelihood:
            needed = ["target", "response"]
        for name in ("utterance", *needed):
            if name not in given:
                raise InputError(f"{name} is missing, and this {given['role']} learns from it")
        context = _context(world, given.get("context"))
        objects = {name: world.object_index(given[name]) for name in ("target", "response") if name in given}
        for name in objects:
            if objects[name] not in context:
                raise InputError(f"{name} {given[name]!r} is not in the trial's context")
        seen = dict.fromkeys(("target", "response"), context[0]) | objects
        return (
            given
            | seen
            | {"spoke": spoke, "context": context, "utterance": world.utterance_index(given["utterance"])}
        )
    except InputError as error:
        raise InputError(f"history row {number}: {error}") from None


def _arrange(
    rows: list[dict[str, Any]], partner: Any, community: Any, world: World, structure: Structure
) -> tuple[Script, Meeting, list[Any], MemoryShape]:
    """The history as a script for agent 0, the meeting asked about, and the names of the communities."""
    partners = [row.get("partner") for row in rows]
    met = list(dict.fromkeys(partners))
    if None in met and len(met) > 1:
        raise InputError("either every row of a history names its partner, or none does")
    partner = partners[-1] if partner is None and partners else partner
    stated: dict[Any, Any] = {}
    for who, where in [*((row.get("partner"), row.get("community")) for row in rows), (partner, community)]:
        if where is not None and stated.setdefault(who, where) != where:
            raise InputError(f"partner {who!r} is in both community {stated[who]!r} and {where!r}")
    names, shares = _communities(rows, stated, structure)

    def community_of(who: Any) -> int:
        where = stated.get(who, names[0])
        return HIDDEN if where == UNKNOWN else names.index(where)

    pairs, scripted = _script(rows, met, world)
    episodes, _, trials = scripted.played.shape
    shown = np.zeros(1 + episodes, np.int32)
    shown[1 : 1 + len(met)] = [community_of(who) for who in met]
    slot = met.index(partner) if partner in met else episodes
    meeting = Meeting(*np.array([episodes, slot, community_of(partner)], np.int32))
    memory_shape = MemoryShape(
        episodes, trials, shares, revisits=True, strangers=True, hidden=UNKNOWN in stated.values()
    )
    return Script(pairs, shown, {}, scripted), meeting, names, memory_shape


def _script(rows: list[dict[str, Any]], met: list[Any], world: World) -> tuple[np.ndarray, ScriptedTrials]:
    """Each change of partner starts an episode. An empty history is one episode with no trial played."""
    filled = rows or [
        {"spoke": True, "context": world.contexts[0], "target": 0, "utterance": 0, "response": 0}
    ]
    other = np.array([1 + met.index(row.get("partner")) for row in rows] or [1])
    spoke = np.array([row["spoke"] for row in filled])
    episode = np.cumsum(np.diff(other, prepend=other[0]) != 0)
    table = TrialRows(
        speaker=np.where(spoke, 0, other),
        listener=np.where(spoke, other, 0),
        episode=episode,
        context=np.array([world.contexts.index(row["context"]) for row in filled]),
        **{name: np.array([row[name] for row in filled]) for name in ("target", "utterance", "response")},
    )
    # Lengths are rounded up, so that similar histories share a compilation.
    length = max(8, 2 ** (int(np.bincount(episode).max()) - 1).bit_length())
    scripted = script_from_trials(table, 1 + len(met), length)
    pairs, trials = jax.tree.map(lambda of_runs: of_runs[0], (scripted.pairs, scripted.trials))
    return pairs, trials._replace(played=trials.played & bool(rows))


def _communities(
    rows: list[dict[str, Any]], stated: dict[Any, Any], structure: Structure
) -> tuple[list[Any], tuple[float, ...]]:
    """The communities' names, the agent's own first, and their shares."""
    society = structure.society
    named = [where for where in dict.fromkeys(stated.values()) if where != UNKNOWN]
    unlabelled = not rows or any(row.get("partner") not in stated for row in rows)
    if len(society.communities) > 1 and set(named) <= set(society.communities):
        names = list(dict.fromkeys([*society.communities[:unlabelled], *named, *society.communities]))
        return names, tuple(
            structure.memory_shape.communities[society.communities.index(name)] for name in names
        )
    names = list(dict.fromkeys([*society.communities[:unlabelled], *named])) or [society.communities[0]]
    names += ["other"] * (len(names) == 1 and UNKNOWN in stated.values())
    return names, (1 / len(names),) * len(names)
