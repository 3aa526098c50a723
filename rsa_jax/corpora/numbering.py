"""Numbers from 0 in place of the names in a table of trials."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from rsa_jax.corpora.corpus import OPTIONAL_COLUMNS, TRIAL_COLUMNS
from rsa_jax.corpora.utterances import TIME, Tokenizer, word_counts
from rsa_jax.experiment.building import episode_shape, stage
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.society import Society
from rsa_jax.measures.games import MISSING


class Numbered(NamedTuple):
    """A table of trials in numbers, where `MISSING` is a gap."""

    #: The game's trials in the order of play, indexed by their positions in the table.
    game: pd.DataFrame
    #: The post-test's rows for each audience.
    audiences: dict[str, pd.DataFrame]
    #: The `run`, `episode`, `speaker` and `other` of each two partners.
    meetings: pd.DataFrame
    #: The `run`, `agent` and `community` of each player, in order, with any `first` and `last` episode.
    agents: pd.DataFrame
    contains: sparse.csr_array
    #: What the numbers stand for.
    runs: pd.Index
    episodes: np.ndarray
    blocks: np.ndarray
    communities: tuple[str, ...]


def number(trials: pd.DataFrame, tokenize: Tokenizer, experiment: Experiment | None = None) -> Numbered:
    """Each run numbers its players and objects in sorted order, or as the `experiment` that played it."""
    table = trials.reset_index(drop=True).reindex(columns=[*TRIAL_COLUMNS, *OPTIONAL_COLUMNS])
    table = table.dropna(subset=["run", *TIME]).sort_values([*TIME, "trial"], kind="stable")
    table["run"], runs = pd.factorize(table["run"], sort=True)
    is_post_test = table["phase"].isin(["post_test"])
    game, post_test = table[~is_post_test], table[is_post_test]
    audiences = dict(iter(post_test.groupby(as_text(post_test["condition"]).fillna("post_test"))))

    episodes, blocks = (np.unique((table if game.empty else game)[name]) for name in TIME)
    known: dict[str, Sequence[str]] = dict.fromkeys(["agents", "objects", "contexts", "utterances"], ())
    if experiment:
        world, society = stage(experiment)
        known = {"agents": society.agents, "objects": world.objects}
        known |= {"contexts": world.context_names, "utterances": world.utterances}
        episodes, blocks = np.arange(society.episodes) + 1, np.arange(episode_shape(experiment, world)[0]) + 1
    game["episode"] = episodes.searchsorted(game["episode"])
    game["block"] = blocks.searchsorted(game["block"])

    meetings = partners(game, known["agents"])
    players = [(meetings, "speaker"), (meetings, "other")]
    _put_numbers([*players, (game, "speaker"), (game, "listener")], players, known["agents"])
    _put_numbers([(game, "target"), (game, "response")], [(game, "target")], known["objects"])
    _put_numbers([(game, "context")], [(game, "context")], known["contexts"])
    game["context"] = game["context"].clip(lower=0)  # A table without contexts has just one.
    game["utterance"], contains = _utterances(game["utterance"], known["utterances"], tokenize)
    if experiment:
        members = pd.DataFrame({"agent": range(len(society.agents)), "community": society.membership})
        agents = pd.DataFrame({"run": range(len(runs))}).merge(members, how="cross")
        communities = society.communities
    else:
        agents, communities = _agents(game, meetings)
    agents = _with_stays(agents, game, episodes)
    return Numbered(
        game, audiences, _each_once(meetings), agents, contains, runs, episodes, blocks, communities
    )


def partners(game: pd.DataFrame, known_names: Sequence[str] = ()) -> pd.DataFrame:
    """The `run`, `episode`, and names of the `speaker` and an `other` player, for each meeting."""
    meetings = game[["run", "episode", "speaker", "listener"]].dropna(subset="speaker").drop_duplicates()
    speaker, other = as_text(meetings["speaker"]), as_text(meetings.pop("listener"))
    meetings = meetings.assign(speaker=speaker, other=other)
    # Several listeners are joined by semicolons, but one player's name may have a semicolon too.
    are_several = other.str.contains(";", na=False) & ~other.isin([*speaker.unique(), *known_names])
    several = meetings[are_several].assign(other=other[are_several].str.split(";")).explode("other")
    return pd.concat([meetings[~are_several], several.astype({"other": "string"})], ignore_index=True)


def as_text(values: pd.Series) -> pd.Series:
    """Names as text. A gap makes pandas turn player 1 into 1.0, which is undone."""
    codes, distinct = pd.factorize(values)
    texts = pd.Series(distinct).convert_dtypes().astype("string")
    return pd.Series(texts.array.take(codes, allow_fill=True), values.index)


def _put_numbers(
    columns: list[tuple[pd.DataFrame, str]],
    naming: list[tuple[pd.DataFrame, str]],
    known: Sequence[str],
) -> None:
    """Replace the names in `columns` by their places among the `known`, or among their run's in `naming`."""
    found = pd.concat([as_text(table[column].drop_duplicates()) for table, column in naming]).dropna()
    # Shorter names come first, so that 2 comes before 10.
    names = pd.Index(known or sorted(set(found), key=lambda name: (len(name), name)), dtype="string")

    def keys(table: pd.DataFrame, column: str) -> np.ndarray:
        """Places among all the names; unless those are known, each run's come after the run before."""
        codes, distinct = pd.factorize(table[column])
        places = np.append(names.get_indexer(as_text(pd.Series(distinct))), MISSING)[codes]
        return places if known else np.where(places < 0, MISSING, table["run"] * len(names) + places)

    in_use = np.setdiff1d(np.concatenate([keys(*each) for each in naming]), MISSING)
    for table, column in columns:
        numbers = keys(table, column)
        if not known:
            places = pd.Index(in_use).get_indexer(numbers)
            numbers = np.where(places < 0, MISSING, places - in_use.searchsorted(table["run"] * len(names)))
        table[column] = numbers


def _utterances(
    said: pd.Series, known: Sequence[str], tokenize: Tokenizer
) -> tuple[np.ndarray, sparse.csr_array]:
    """Each trial's utterance, and the words that each utterance has. Texts of the same words are one."""
    codes, texts = pd.factorize(said)
    words = [tuple(tokenize(text)) for text in texts.tolist()]
    in_order = sorted(set(words), key=lambda each: (len(each), each))
    distinct = list(dict.fromkeys([*(tuple(tokenize(text)) for text in known), *in_order]))
    numbers = {each: number for number, each in enumerate(distinct)}
    utterances = np.array([*(numbers[each] for each in words), MISSING])[codes]
    return utterances, word_counts(pd.Series(distinct, dtype=object), list).astype(bool)


def _agents(game: pd.DataFrame, meetings: pd.DataFrame) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Every player's community, and the communities' names. Players with none given form one more."""
    mentions = [game[["run", role, f"{role}_community"]] for role in ("speaker", "listener")]
    mentions.append(meetings[["run", "other"]].assign(community=np.nan))
    players = pd.concat(each.set_axis(["run", "agent", "community"], axis="columns") for each in mentions)
    agents = players[players["agent"] >= 0].groupby(["run", "agent"], as_index=False)["community"].first()
    agents["community"], communities = pd.factorize(as_text(agents["community"]).fillna("NA"), sort=True)
    return agents, tuple(communities)


def _with_stays(agents: pd.DataFrame, game: pd.DataFrame, episodes: np.ndarray) -> pd.DataFrame:
    """A player for whom the trials give no stay, where they give others', was never there."""
    if game["speaker_first_episode"].isna().all():
        return agents
    mentions = [
        game[["run", role, f"{role}_first_episode", f"{role}_last_episode"]]
        for role in ("speaker", "listener")
    ]
    stays = pd.concat(each.set_axis(["run", "agent", "first", "last"], axis="columns") for each in mentions)
    agents = agents.merge(stays.drop_duplicates(["run", "agent"]), how="left")
    first, last = (agents[end].astype(float).fillna(0) for end in ("first", "last"))
    return agents.assign(first=episodes.searchsorted(first), last=episodes.searchsorted(last, "right") - 1)


def with_silent_agents(table: Numbered, society: Society) -> Numbered:
    """Add the successors who were there but never played, and so are in no trial."""
    known, episodes = table.agents, np.arange(len(table.episodes))
    if "first" not in known:
        return table
    is_there = (known[["first"]].to_numpy() <= episodes) & (episodes <= known[["last"]].to_numpy())
    counted = np.zeros((len(table.runs), len(episodes)), int)
    np.add.at(counted, known["run"].to_numpy(), is_there)
    silent = (np.array([society.present(each - 1).sum() for each in table.episodes]) - counted).clip(0)
    run, episode = np.indices(silent.shape).reshape(2, -1).repeat(silent.ravel(), axis=1)
    added = pd.DataFrame({"run": run, "community": 0, "first": episode, "last": episode})
    agents = pd.concat([known, added]).sort_values("run", kind="stable", ignore_index=True)
    return table._replace(agents=agents.assign(agent=agents.groupby("run").cumcount()))


def _each_once(meetings: pd.DataFrame) -> pd.DataFrame:
    """Each two partners once, and each speaker who has no known partner in an episode."""
    seats = np.sort(meetings[["speaker", "other"]].to_numpy(), axis=1)
    meetings = meetings.assign(speaker=seats[:, 1], other=seats[:, 0]).drop_duplicates()
    meetings = meetings[meetings["speaker"] != meetings["other"]]
    is_known, seat = meetings["other"] != MISSING, ["run", "episode", "speaker"]
    known = meetings[is_known]
    seated = pd.concat([known[seat], known.assign(speaker=known["other"])[seat]])
    is_seated = pd.MultiIndex.from_frame(meetings[seat]).isin(pd.MultiIndex.from_frame(seated))
    return meetings[is_known | ~is_seated]
