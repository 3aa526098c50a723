"""One agent's history, as a user writes it, turned into a script."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from rsa_jax.errors import InputError, unknown
from rsa_jax.experiment.society import AND, correlations
from rsa_jax.experiment.world import World, index_of
from rsa_jax.game.script import Script, ScriptedTrials, TrialRows, script_from_trials
from rsa_jax.inference.engine import HIDDEN, Meeting, MemoryShape
from rsa_jax.runner.question import FIELDS, Question
from rsa_jax.runner.structure import Structure

UNKNOWN = "unknown"


class ScriptedHistory(NamedTuple):
    #: For known trials. Its first context is the one that is asked about.
    structure: Structure
    #: In which agent 0 watches its past; None if it has none.
    script: Script | None
    #: With the partner who is asked about.
    meeting: Meeting
    communities: list[Any]


def script_history(structure: Structure, question: Question) -> ScriptedHistory:
    rows = [_read_row(place, row, structure) for place, row in question.history]
    asked = _context(structure.world, question.context)
    world = replace(
        structure.world, contexts=tuple(dict.fromkeys([asked, *(row["context"] for row in rows)]))
    )

    partners = [row.get("partner") for row in rows]
    met = list(dict.fromkeys(partners))
    if None in met and len(met) > 1:
        raise InputError("either every row of a history names its partner, or none does")
    partner = partners[-1] if question.partner is None and partners else question.partner

    stated: dict[Any, Any] = {}
    mentions = [*((row.get("partner"), row.get("community")) for row in rows), (partner, question.community)]
    for who, given in mentions:
        where = _group(given, structure)
        if where is not None and stated.setdefault(who, where) != where:
            raise InputError(f"partner {who!r} is in both community {stated[who]!r} and {where!r}")
    groups, shares = _communities(rows, stated, structure)

    def community_of(who: Any) -> int:
        where = stated.get(who, groups[0])
        return HIDDEN if where == UNKNOWN else groups.index(where)

    script, episodes, trials = None, 1, 1
    if rows:
        pairs, scripted = _script(rows, met, world)
        episodes, _, trials = scripted.played.shape
        shown = np.zeros(1 + episodes, np.int32)
        shown[1 : 1 + len(met)] = [community_of(who) for who in met]
        script = Script(pairs, shown, {}, scripted)
    slot = met.index(partner) if partner in met else episodes
    meeting = Meeting(*np.array([episodes, slot, community_of(partner)], np.int32))
    hidden = UNKNOWN in stated.values()
    memory_shape = MemoryShape(
        episodes,
        trials,
        shares,
        revisits=True,
        strangers=True,
        hidden=hidden,
        correlations=correlations(groups),
    )
    names = [group[0] if len(group) == 1 else AND.join(group) for group in groups]
    return ScriptedHistory(structure.for_known_trials(world, memory_shape), script, meeting, names)


def _group(given: Any, structure: Structure) -> Any:
    """A partner's communities as a tuple, from one name, a list, or names joined by +."""
    if given is None or (isinstance(given, str) and given == UNKNOWN):
        return given
    if isinstance(given, str) and (given,) not in structure.society.groups and all(given.split(AND)):
        given = given.split(AND)
    names = list(given) if isinstance(given, list | tuple | set | np.ndarray) else [given]
    return tuple(names) if len(names) == 1 else tuple(sorted(set(map(str, names))))


def _context(world: World, context: str | Iterable[str] | None) -> tuple[int, ...]:
    return tuple(range(len(world.objects))) if context is None else world.context_objects(context)


def _read_row(place: str, given: Mapping[str, Any], structure: Structure) -> dict[str, Any]:
    experiment, world = structure.experiment, structure.world
    try:
        for name in given.keys() - set(FIELDS):
            if difflib.get_close_matches(str(name).lower(), set(FIELDS) - given.keys(), cutoff=0.85):
                raise unknown("field", name, FIELDS)
        if "repair_1" in given:
            raise InputError("predict cannot follow a trial in which the speaker added utterances")
        if "role" not in given:
            raise InputError("role is missing")
        spoke = bool(index_of("role", str(given["role"]).lower(), ("listener", "speaker")))
        needed = ["response"] * experiment.feedback if spoke else [experiment.learn_from]
        if experiment.agent != "rsa" or experiment.likelihood or experiment.rule_state:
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
        utterance = world.utterance_index(given["utterance"])
        return {**given, **seen, "spoke": spoke, "context": context, "utterance": utterance}
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def _script(rows: list[dict[str, Any]], met: list[Any], world: World) -> tuple[np.ndarray, ScriptedTrials]:
    """Each change of partner starts an episode."""
    other = np.array([1 + met.index(row.get("partner")) for row in rows])
    spoke = np.array([row["spoke"] for row in rows])
    episode = np.cumsum(np.diff(other, prepend=other[0]) != 0)
    table = TrialRows(
        speaker=np.where(spoke, 0, other),
        listener=np.where(spoke, other, 0),
        episode=episode,
        context=np.array([world.contexts.index(row["context"]) for row in rows]),
        **{name: np.array([row[name] for row in rows]) for name in ("target", "utterance", "response")},
    )
    # Lengths are rounded up, so that similar histories share a compilation.
    length = max(8, 2 ** (int(np.bincount(episode).max()) - 1).bit_length())
    scripted = script_from_trials(table, 1 + len(met), length)
    return jax.tree.map(lambda of_runs: of_runs[0], (scripted.pairs, scripted.trials))


def _communities(
    rows: list[dict[str, Any]], stated: dict[Any, Any], structure: Structure
) -> tuple[list[Any], tuple[float, ...]]:
    """The sets of communities, the agent's own first, and their shares."""
    society = structure.society
    named = [where for where in dict.fromkeys(stated.values()) if where != UNKNOWN]
    unlabelled = not rows or any(row.get("partner") not in stated for row in rows)
    if len(society.groups) > 1 and set(named) <= set(society.groups):
        names = list(dict.fromkeys([*society.groups[:unlabelled], *named, *society.groups]))
        return names, tuple(structure.memory_shape.communities[society.groups.index(name)] for name in names)
    names = list(dict.fromkeys([*society.groups[:unlabelled], *named])) or [society.groups[0]]
    names += [("other",)] * (len(names) == 1 and UNKNOWN in stated.values())
    return names, (1 / len(names),) * len(names)
