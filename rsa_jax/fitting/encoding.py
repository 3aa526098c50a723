"""From a table of trials to the script that a replay follows: numbered, checked and padded."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from rsa_jax.errors import InputError
from rsa_jax.experiment.society import Society
from rsa_jax.experiment.world import World
from rsa_jax.fitting.reading import FREE_TEXT, MEETING, PLAYERS, REPAIR, Records
from rsa_jax.fitting.replaying import Played
from rsa_jax.game.script import NO_REPAIR, NO_RESPONSE, Script, ScriptedTrials, TrialRows, script_from_trials
from rsa_jax.inference.engine import MemoryShape
from rsa_jax.runner.structure import Structure
from rsa_jax.text import MISSING, plain_id

TIME_OUTS = (*MISSING, "timed_out")


@dataclass(frozen=True)
class EncodedGames:
    """Played games as the arrays that a replay reads."""

    #: The trials that have an utterance.
    records: Records
    #: The experiment's world, with any contexts that only the data have.
    world: World
    memory_shape: MemoryShape
    #: Arrays with games on a first axis.
    played: Played
    #: Each record's game, episode, pair and trial in those arrays.
    places: tuple[np.ndarray, ...]

    @property
    def games(self) -> int:
        return len(self.played.number)

    @property
    def trials(self) -> ScriptedTrials:
        """Each record's entries of the script."""
        return jax.tree.map(lambda each: each[self.places], self.played.script.trials)

    @property
    def scored(self) -> np.ndarray:
        """[record, player]: whether the utterance, and the response, count in the likelihood."""
        kept = ~self.records.rows["excluded"].to_numpy(bool)
        return np.stack([kept, kept & (self.trials.response != NO_RESPONSE)], axis=1)


def encode_games(records: Records, structure: Structure) -> EncodedGames:
    """Check the records against the experiment, and number their players, words, objects and contexts."""
    records = _spoken(_check_players(records, structure.society.agents), structure.world)
    world, codes = _number(records, structure.world)
    rows = records.rows
    game = rows["run"].factorize()[0]
    episode = rows.groupby(game)["episode"].rank(method="dense").to_numpy(int) - 1
    if structure.periods.changes:
        records.refuse(rows["episode"] < 1, "the experiment has changes, so episodes must count from 1")
        episode = rows["episode"].to_numpy(int) - 1
    both = np.tile(game, 2)
    players = _within(both, pd.concat([rows["speaker"], rows["listener"]]).to_numpy())
    agents, (speaker, listener) = int(players.max()) + 1, players.reshape(2, -1)
    numbered = TrialRows(speaker, listener, run=game, episode=episode, **codes)
    scripted = script_from_trials(numbered, agents)
    games, episodes, _, trials = scripted.trials.played.shape

    community, shares = _communities(records, structure, both, players)
    membership, kinds = np.zeros((2, games, agents), np.int32)
    membership[both, players] = community
    if structure.society.kinds:
        kinds[both, players] = _kinds(records, structure.society)

    repairs, added = None, _repairs(records, structure)
    if added.shape[1]:
        repairs = np.full((*scripted.trials.played.shape, added.shape[1]), NO_REPAIR, np.int32)
        repairs[scripted.places] = added
    meeting = rows.groupby(MEETING, sort=False).ngroup().to_numpy()
    previous = np.full(scripted.trials.played.shape, -1, np.int32)
    previous[scripted.places] = (
        pd.Series(codes["utterance"]).groupby([meeting, codes["target"]]).shift(fill_value=-1)
    )
    experiment, revisits = structure.experiment, scripted.has_repeated_meetings
    memory_shape = MemoryShape(
        episodes=episodes,
        trials=trials,
        communities=shares,
        revisits=revisits,
        strangers=structure.rules_ask_of_strangers,
        hidden=experiment.unknown_from is not None,
        most_partners=min(episodes, agents - 1) if revisits else None,
        repairs=added.shape[1],
        correlations=structure.memory_shape.correlations,
    )
    script = Script(
        scripted.pairs,
        membership,
        {},
        scripted.trials._replace(repairs=repairs),
        kinds if structure.society.kinds else None,
    )
    return EncodedGames(
        records,
        world,
        memory_shape,
        Played(np.arange(games, dtype=np.int32), script, previous),
        scripted.places,
    )


def _check_players(records: Records, agents: tuple[str, ...]) -> Records:
    """Take a name such as NA for a player's, unless it may be a gap that would make two partners one."""
    rows, notes = records.rows, list(records.notes)
    for name in sorted(set(MISSING) - set(agents)):
        speaks, listens = rows["speaker"] == name, rows["listener"] == name
        own = rows.assign(speaks=speaks)[speaks | listens]
        if own.empty:
            continue
        kinds = own.groupby("run")[["episode", "speaks"]].transform("nunique")
        cause = (
            f"{name!r} may be a gap or a player; name the player, or list {name!r} in the experiment's agents"
        )
        records.refuse((kinds["episode"] > 1) & (kinds["speaks"] == 1), cause)
        notes.append(f"{name!r} is taken for a player's name")
    return dataclasses.replace(records, notes=tuple(notes))


def _spoken(records: Records, world: World) -> Records:
    rows, notes = records.rows, list(records.notes)
    silent = rows["utterance"].isin(set(MISSING) - set(world.words))
    if silent.all():
        raise records.blame(rows.index.min(), "neither this trial nor any other has an utterance")
    if silent.any():
        notes.append(f"{silent.sum():,} trials with no utterance are left out")
    rows = rows[~silent]
    if rows["excluded"].all():
        raise records.blame(rows.index.min(), "this trial and all others are excluded")
    unanswered = rows["response"].isin(set(TIME_OUTS) - set(world.objects))
    if unanswered.any():
        notes.append(f"{unanswered.sum():,} trials have no response; only their utterance is scored")
    return Records(rows.assign(response=rows["response"].mask(unanswered, "")), records.source, tuple(notes))


def _number(records: Records, world: World) -> tuple[World, dict[str, np.ndarray]]:
    contexts = {context: number for number, context in enumerate(world.contexts)}

    def object_index(text: str) -> int:
        return world.object_index(text if text in world.objects else plain_id(text))

    def context_index(text: str) -> int:
        if text in MISSING and len(world.contexts) > 1:
            raise InputError("none is given, but this experiment has several; list the objects on display")
        if text in MISSING:
            return 0
        names = text.split() if set(text.split()) <= set(world.objects) else re.findall(r"[^\s;,|]+", text)
        return contexts.setdefault(world.context_objects(names), len(contexts))

    readers: dict[str, Callable[[str], int]] = {
        "utterance": world.utterance_index,
        "target": object_index,
        "response": lambda text: object_index(text) if text else NO_RESPONSE,
        "context": context_index,
    }
    codes = {}
    for name, read in readers.items():
        column, numbers = records.rows[name], {}
        for row, text in column.sort_index().drop_duplicates().items():
            try:
                numbers[text] = read(text)
            except InputError as error:
                words = column.str.split().explode()
                is_free_text = name == "utterance" and words.isin(world.words).mean() < 0.5
                raise records.blame(row, f"{name}: {error}{FREE_TEXT * bool(is_free_text)}") from None
        codes[name] = column.map(numbers).to_numpy(np.int32)
    world = dataclasses.replace(world, contexts=tuple(contexts))
    for name in ("target", "response"):
        absent = (codes[name] != NO_RESPONSE) & ~world.in_context[codes["context"], codes[name]]
        if absent.any():
            at = np.flatnonzero(absent)[records.rows.index[absent].argmin()]
            chosen, shown = world.objects[codes[name][at]], world.context_names[codes["context"][at]]
            raise records.blame(records.rows.index[at], f"{name} {chosen!r} is not in its context ({shown})")
    return world, codes


def _communities(
    records: Records, structure: Structure, game: np.ndarray, player: np.ndarray
) -> tuple[np.ndarray, tuple[float, ...]]:
    """The community of each record's speaker and then of each one's listener, and the communities' shares."""
    rows, society, shares = records.rows, structure.society, structure.memory_shape.communities
    stated = pd.concat([rows["speaker_community"], rows["listener_community"]])
    stated = stated.mask(stated.isin(set(MISSING) - set(society.communities)))
    if stated.isna().all():
        if len(society.communities) == 1:
            return np.zeros(len(stated), int), shares
        names = pd.concat([rows["speaker"], rows["listener"]])
        known = names.map(dict(zip(society.agents, society.membership, strict=True)))
        cause = "a player is not among the experiment's agents; add speaker_community and listener_community"
        records.refuse(known.isna(), cause)
        return known.to_numpy(int), shares
    own = stated.groupby([game, player]).transform("first")
    records.refuse(own.isna(), "a player's community is missing")
    records.refuse((stated != own).fillna(False), "a player's community differs from that on other rows")
    if own.isin(society.communities).all():
        return pd.Index(society.communities).get_indexer(own), shares
    if structure.experiment.unknown_from or structure.memory_shape.correlations:
        cause = f"this experiment needs its own communities: {', '.join(society.communities)}"
        records.refuse(~own.isin(society.communities), cause)
    numbers = _within(game, own.to_numpy())
    return numbers, (1 / int(numbers.max() + 1),) * int(numbers.max() + 1)


def _kinds(records: Records, society: Society) -> np.ndarray:
    """The kind of each record's speaker and then of each listener, as stated or by the player's name."""
    stated, names = (pd.concat([records.rows[role + ending] for role in PLAYERS]) for ending in ("_kind", ""))
    kinds = stated.map({name: number for number, name in enumerate(society.kinds)})
    records.refuse(kinds.isna() & stated.notna(), f"a player's kind is none of {', '.join(society.kinds)}")
    if stated.isna().all():
        kinds = names.map(dict(zip(society.agents, society.kind_of, strict=True)))
    records.refuse(kinds.isna(), "a player's kind is unknown; fill in speaker_kind and listener_kind")
    return kinds.to_numpy(int)


def _repairs(records: Records, structure: Structure) -> np.ndarray:
    """[record, repair]: the utterances that were added, and then `NO_REPAIR`."""
    rows, world, most = records.rows, structure.world, structure.schedule.repairs
    added = np.full((len(rows), most), NO_REPAIR)
    for column in filter(REPAIR.fullmatch, rows):
        turn, said = (
            int(column.removeprefix("repair_")) - 1,
            ~rows[column].isin(set(MISSING) - set(world.words)),
        )
        records.refuse(
            said & (turn >= most), f"{column} is filled, but repair_above and most_repairs allow {most} here"
        )
        for row, text in rows[column][said].drop_duplicates().items():
            try:
                added[(rows[column] == text).to_numpy(bool), turn] = world.utterance_index(text)
            except InputError as error:
                raise records.blame(row, f"{column}: {error}") from None
    skips = (np.diff((added >= 0).astype(int), axis=1) > 0).any(axis=1)
    records.refuse(pd.Series(skips, rows.index), "a repair follows one that is empty")
    return added


def _within(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Number the distinct values of each group from 0."""
    return pd.Series(pd.factorize(values)[0]).groupby(groups).rank(method="dense").to_numpy(int) - 1
