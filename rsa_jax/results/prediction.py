"""`predict`: what one agent would do next, after a history that the user gives."""

import dataclasses
import difflib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from rsa_jax.errors import ComputeError, InputError, unknown
from rsa_jax.experiment.loading import load
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.world import World, index_of
from rsa_jax.game.agents import Agent, Reasoner
from rsa_jax.game.dice import seed_key
from rsa_jax.game.replay import History, choices, relive
from rsa_jax.game.trial import as_seen
from rsa_jax.inference.belief import HIDDEN, Horizon, Meeting
from rsa_jax.runner.devices import in_float32, in_float64
from rsa_jax.runner.methods import choose_methods
from rsa_jax.runner.plan import Plan
from rsa_jax.runner.preflight import try_user_code
from rsa_jax.runner.shards import DEGENERATE_ESS
from rsa_jax.runner.structure import Structure

FIELDS = ("role", "target", "utterance", "response", "partner", "community", "context")
UNKNOWN = "unknown"
#: One answer can afford more effort than each of a simulation's many decisions.
EXTRA_EFFORT = {"bank": 32, "particles": 8, "enumerate": 128}
#: A history that leaves fewer effective lexicons than this in the bank is followed with particles.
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
    structure.world = world = dataclasses.replace(structure.world, contexts=contexts)
    lived, meeting, names, structure.horizon = _arrange(rows, partner, community, structure)
    if structure.horizon.hidden and experiment.unknown_from is None:
        structure.experiment = structure.experiment.model_copy(update={"unknown_from": 1})
    try_user_code(structure, check_values=True)
    speaking, listening, lexicon, membership = _answer(structure, lived, meeting)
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


def _answer(structure: Structure, lived: History, meeting: Meeting) -> tuple[Any, ...]:
    numbers = {name: np.asarray(value, float) for name, value in structure.experiment.numbers().items()}
    method = choose_methods(structure, {name: value[None] for name, value in numbers.items()})[0][0]
    automatic = structure.experiment.effort is None and method.engine in EXTRA_EFFORT
    plan = Plan(structure, method)
    if automatic:
        most = max(method.effort, 2**25 // plan.lexicons) if method.engine == "enumerate" else 2**20
        plan = plan.with_effort(min(most, method.effort * EXTRA_EFFORT[method.engine]))

    def think(plan: Plan) -> tuple[Any, ...]:
        agent, key = plan.agent(structure.horizon), seed_key(structure.experiment.seed)
        return jax.device_get(_think(agent, structure.world, numbers, key, lived, meeting))

    # Enumeration is cheap enough for float64, which keeps ties tied at any alpha.
    with in_float64(on_host=True) if method.engine == "enumerate" else in_float32():
        *answer, ess = think(plan)
        # Where nothing is pooled, a stranger owes nothing to the history, however thin it left the bank.
        afresh = (
            method.engine == "bank"
            and method.pooling == "none"
            and meeting.slot == structure.horizon.episodes
        )
        if automatic and method.engine == "bank" and ess < LEAST_ESS and not afresh:
            *answer, ess = think(
                Plan(structure, method._replace(engine="particles", effort=2**14, relabel=False))
            )
    if np.isnan(answer[0]).any() or np.isnan(answer[1]).any():
        raise ComputeError("no prediction: the model diverged or gave NaN on this history")
    if ess < DEGENERATE_ESS and not afresh:
        raise ComputeError("no prediction: the sample of lexicons degenerated on this history; raise effort")
    return jax.tree.map(lambda each: each.astype(float), tuple(answer))


@partial(jax.jit, static_argnums=(0, 1))
def _think(
    agent: Agent, world: World, params: Any, key: jax.Array, lived: History, meeting: Meeting
) -> tuple[Any, ...]:
    kit = agent.prepare(params, key)
    start = agent.start(params, key, jnp.int32(0))

    def answer(mind: Any) -> tuple[Any, ...]:
        mind = relive(agent, kit, mind, lived)
        ess, mind = agent.ess(mind), agent.meet(kit, mind, meeting)
        chances = choices(agent, kit, mind, jnp.int32(0), len(world.objects), len(world.utterances))
        if not isinstance(agent, Reasoner):
            return *chances, None, None, ess
        return (
            *chances,
            agent.mean_lexicon(kit, mind),
            agent.membership(kit, mind) if agent.horizon.hidden else None,
            ess,
        )

    if not isinstance(agent, Reasoner) or agent.symmetries is None:
        return answer(start)
    # The mean over relabellings treats interchangeable words exactly alike.
    relabellings = jnp.arange(min(64, len(agent.symmetries.table.words)), dtype=jnp.int32)
    answers = jax.lax.map(lambda each: answer(start._replace(relabelling=each)), relabellings)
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
    rows: list[dict[str, Any]], partner: Any, community: Any, structure: Structure
) -> tuple[History, Meeting, list[Any], Horizon]:
    """Cut the history into episodes, and number its partners and communities."""
    episodes = [(who, list(own)) for who, own in itertools.groupby(rows, lambda row: row.get("partner"))]
    met = [who for who, _ in episodes]
    if None in met and len(met) > 1:
        raise InputError("either every row of a history names its partner, or none does")
    partner = met[-1] if partner is None and met else partner
    stated: dict[Any, Any] = {}
    for who, where in [*((row.get("partner"), row.get("community")) for row in rows), (partner, community)]:
        if where is not None and stated.setdefault(who, where) != where:
            raise InputError(f"partner {who!r} is in both community {stated[who]!r} and {where!r}")
    names, shares = _communities(rows, stated, structure)

    def meeting(episode: int, who: Any) -> Meeting:
        where = stated.get(who, names[0])
        slot = met.index(who) if who in met else max(1, len(met))
        return Meeting(
            *np.array([episode, slot, HIDDEN if where == UNKNOWN else names.index(where)], np.int32)
        )

    # Lengths are rounded up, so that similar histories share a compilation.
    shape = (
        max(1, len(episodes)),
        max(8, 2 ** (max((len(own) for _, own in episodes), default=1) - 1).bit_length()),
    )
    fields, happened = np.zeros((5, *shape), np.int32), np.zeros(shape, bool)
    for episode, (_, own) in enumerate(episodes):
        for trial, row in enumerate(own):
            context = structure.world.contexts.index(row["context"])
            fields[:, episode, trial] = (
                row["spoke"],
                context,
                row["target"],
                row["utterance"],
                row["response"],
            )
            happened[episode, trial] = True
    observations = jax.vmap(jax.vmap(partial(as_seen, feedback=structure.experiment.feedback)))(
        fields[0].astype(bool), *fields[1:]
    )
    meetings = [meeting(episode, who) for episode, who in enumerate(met)] or [Meeting(*np.zeros(3, np.int32))]
    lived = History(
        jax.tree.map(lambda *each: np.stack(each), *meetings), observations, jnp.asarray(happened)
    )
    horizon = Horizon(*shape, shares, revisits=True, strangers=True, hidden=UNKNOWN in stated.values())
    return lived, meeting(shape[0], partner), names, horizon


def _communities(
    rows: list[dict[str, Any]], stated: dict[Any, Any], structure: Structure
) -> tuple[list[Any], tuple[float, ...]]:
    """The communities' names, the agent's own first, and their shares."""
    society = structure.society
    named = [where for where in dict.fromkeys(stated.values()) if where != UNKNOWN]
    unlabelled = not rows or any(row.get("partner") not in stated for row in rows)
    if len(society.communities) > 1 and set(named) <= set(society.communities):
        names = list(dict.fromkeys([*society.communities[:unlabelled], *named, *society.communities]))
        return names, tuple(structure.horizon.communities[society.communities.index(name)] for name in names)
    names = list(dict.fromkeys([*society.communities[:unlabelled], *named])) or [society.communities[0]]
    names += ["other"] * (len(names) == 1 and UNKNOWN in stated.values())
    return names, (1 / len(names),) * len(names)
