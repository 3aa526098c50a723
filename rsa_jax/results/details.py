"""The tables with a row for each run or trial, where all counts from 1 and goes by name."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rsa_jax.errors import OK
from rsa_jax.experiment.changes import has_turnover
from rsa_jax.experiment.society import Society
from rsa_jax.measures.curves import measure
from rsa_jax.results.columns import distinct_names, joined, setting_columns
from rsa_jax.results.pages import union
from rsa_jax.runner.finished import AUDIENCES, SimulatedGames, expected_length
from rsa_jax.runner.job import Job
from rsa_jax.runner.shards import Computed, Shard

STRANGER, OTHER_COMMUNITY = "stranger", "other"
ROLES = ("speaker", "listener")
NO_ONE = -1


class Details:
    """Builds a job's tables part by part. All parts of a table have the same columns and categories."""

    def __init__(self, job: Job) -> None:
        self.job, structures = job, job.structures
        experiments = [each.experiment for each in structures]
        self.post_test = any(each.post_test for each in experiments)
        self.names = {
            "object": union(each.world.objects for each in structures),
            "word": union(each.world.words for each in structures),
            "utterance": union(each.world.utterances for each in structures),
            "context": union(each.world.context_names for each in structures),
            "agent": union([*(each.society.agents for each in structures), [STRANGER] * self.post_test]),
            "community": union(
                [*(each.society.communities for each in structures), [OTHER_COMMUNITY] * self.post_test]
            ),
            "condition": union(
                [
                    [row.condition for row in job.experiment.design or () if row.condition],
                    AUDIENCES * self.post_test,
                ]
            ),
            "phase": ["game", "post_test"],
            "kind": union(each.society.kinds for each in structures),
        }
        self.numbered = all(isinstance(each.agents, int) for each in experiments)
        self.contexts = any(
            each.contexts or len(structure.world.contexts) > 1
            for each, structure in zip(experiments, structures, strict=True)
        )
        self.communities = self.post_test or any(len(each.society.communities) > 1 for each in structures)
        self.guessed = union(each.society.communities for each in structures if each.memory_shape.hidden)
        self.repairs = max(each.schedule.repairs for each in structures)
        self.is_open = any(has_turnover(each.experiment) or not each.society.is_closed for each in structures)
        #: The tables that this job can give.
        self.tables: dict[str, Callable[[Shard, SimulatedGames], dict[str, Any]]] = {
            "trials": self._trials,
            "runs": self._runs,
        }
        if "beliefs" in job.experiment.record:
            self.tables["beliefs"] = self._beliefs
        if job.experiment.vary:
            self.tables["agents"] = self._agents

    def part(self, name: str, shard: Shard, computed: Computed) -> pd.DataFrame:
        """One shard's part of a table. A setting that failed has no rows."""
        assert computed.games is not None
        columns = self.tables[name](shard, computed.games)
        place = columns.pop("run")
        setting, run = (
            np.divmod(place, len(shard.runs))
            if len(shard.rows) > 1
            else (np.zeros(len(place), np.int8), place)
        )
        swept = setting_columns(self.job.settings, shard.rows)
        swept = {name: values.take(setting) for name, values in swept.items()}
        columns = {"run": (run + shard.runs.start + 1).astype(np.int32)} | columns
        table = pd.DataFrame(joined(swept, columns), copy=False)
        good = computed.diagnostics.status == OK
        return table if good.all() else table[good[setting]].reset_index(drop=True)

    def _named(self, kind: str, codes: np.ndarray, own: Iterable[str]) -> Any:
        """`codes` count along `own`; −1 is no value."""
        names, own = self.names[kind], list(own)
        if own != names[: len(own)]:
            places = {name: place for place, name in enumerate(names)}
            codes = np.array([*(places.get(name, -1) for name in own), -1])[codes]
        return pd.Categorical.from_codes(codes, pd.Index(names, dtype="str"), validate=False)

    def _players(self, identities: np.ndarray, shard: Shard) -> Any:
        """`NO_ONE` is the post-test's stranger. A successor's number goes on from the last agent's."""
        agents = shard.plan.structure.society.agents
        if self.numbered:
            return (identities + 1).astype(np.int32)
        if identities.max(initial=0) < len(agents):
            return self._named("agent", identities % (len(agents) + 1), (*agents, STRANGER))
        distinct, codes = np.unique(identities, return_inverse=True)
        names = [
            STRANGER
            if each == NO_ONE
            else agents[each % len(agents)] + f" ({each // len(agents) + 1})" * (each >= len(agents))
            for each in distinct.tolist()
        ]
        return pd.Categorical(np.array(names)[codes])

    def _trials(self, shard: Shard, games: SimulatedGames) -> dict[str, Any]:
        world, society = games.world, shard.plan.structure.society
        columns = self._game_columns(shard, games)
        if games.post_test is not None:
            after = self._post_test_columns(shard, games)
            order = np.argsort(np.concatenate([columns["run"], after["run"]]), kind="stable")
            columns = {
                name: np.concatenate([each, after[name].astype(each.dtype)])[order]
                for name, each in columns.items()
            }
        communities = (*society.communities, OTHER_COMMUNITY)
        kinds = {
            "phase": ("phase", self.names["phase"]),
            "condition": ("condition", self.names["condition"]),
            "utterance": ("utterance", world.utterances),
            "context": ("context", world.context_names),
        }
        kinds |= dict.fromkeys(("speaker_kind", "listener_kind"), ("kind", society.kinds))
        kinds |= {f"repair_{turn + 1}": kinds["utterance"] for turn in range(self.repairs)}
        columns |= {role: self._players(columns[role], shard) for role in ROLES}
        kinds |= dict.fromkeys(("target", "response"), ("object", world.objects))
        kinds |= dict.fromkeys(("speaker_community", "listener_community"), ("community", communities))
        return {
            name: self._named(kinds[name][0], each, kinds[name][1]) if name in kinds else each
            for name, each in columns.items()
        }

    def _game_columns(self, shard: Shard, games: SimulatedGames) -> dict[str, np.ndarray]:
        trials, design = games.trials, shard.plan.structure.design
        columns: dict[str, Any] = _places(games) | {
            "phase": np.int8(0),
            "speaker": games.identities(games.speaker),
            "listener": games.identities(games.listener),
            "target": trials.target,
            "utterance": trials.utterance,
            "response": trials.response,
            "length": games.length,
            "correct": games.correct,
        }
        if self.contexts:
            columns["context"] = trials.context
        if self.names["condition"]:
            columns["condition"] = np.int16(-1)
            if design:
                codes = pd.Index(self.names["condition"]).get_indexer(design.conditions.ravel())
                episode = (1, 1) if design.trials.played is None else trials.target.shape[3:]
                columns["condition"] = codes.reshape(*design.pairs.shape[:2], *episode)
        columns |= self._repair_columns(trials.repairs)
        for role, agents in zip(ROLES, (games.speaker, games.listener), strict=True):
            columns |= {f"{role}_{name}": each for name, each in self._facts_of(agents, shard, games).items()}
        if trials.speaking is not None:
            columns |= _chances(trials)
        for name in self.guessed:
            for role, side in (("speaker", games.side), ("listener", 1 - games.side)):
                guess: Any = np.float32(np.nan)
                if trials.membership is not None and name in games.communities:
                    both = trials.membership[..., games.communities.index(name)]
                    guess = np.where(side == 0, both[..., 0], both[..., 1])
                columns[f"{role}_thinks_{name}"] = guess
        if self.guessed:
            columns["p_membership"] = np.float32(
                games.measured["membership"] if trials.membership is not None else np.nan
            )
        if self.post_test:
            columns |= dict.fromkeys(("expected_length", "expected_accuracy"), np.float32(np.nan))
        return _flatten(columns, trials.target.shape, games.played)

    def _repair_columns(self, repairs: np.ndarray | None) -> dict[str, Any]:
        if not self.repairs:
            return {}
        added = np.moveaxis(repairs.clip(-1), -1, 0) if repairs is not None else np.zeros(0, np.int16)
        padded = [*added, *[np.int16(-1)] * (self.repairs - len(added))]
        return {"listener_messages": (added >= 0).sum(axis=0, dtype=np.int16)} | {
            f"repair_{turn + 1}": each for turn, each in enumerate(padded)
        }

    def _facts_of(self, agents: np.ndarray, shard: Shard, games: SimulatedGames) -> dict[str, Any]:
        """What the trials say of a player besides its name."""
        society, facts = shard.plan.structure.society, dict[str, Any]()
        if self.communities:
            facts["community"] = games.membership.take(agents, mode="clip")
        if self.names["kind"]:
            facts["kind"] = np.take(society.kind_of, agents, mode="clip")
        if self.is_open:
            ends = _stays(games.generation, society)
            places: Sequence[np.ndarray] = np.indices(agents.shape, sparse=True)
            run, episode = places[:2]
            first, last = (
                each[run % len(each), episode, agents.clip(max=len(society.agents) - 1)] for each in ends
            )
            facts |= {"first_episode": first, "last_episode": last}
        return facts

    def _post_test_columns(self, shard: Shard, games: SimulatedGames) -> dict[str, np.ndarray]:
        assert games.post_test is not None
        after, society = games.post_test, shard.plan.structure.society
        run, agent, audience, target = np.indices(after.utterance.shape, sparse=True)
        own = games.membership[0, agent]
        every_episode = np.broadcast_to(agent, (len(run), society.episodes, *agent.shape[1:]))
        out_group = shard.plan.structure.memory_shape.out_group(own)
        columns = {
            "run": run,
            "episode": society.episodes + 1,
            "block": 1,
            "trial": 1 + audience * after.utterance.shape[-1] + target,
            "phase": 1,
            "speaker": games.identities(every_episode)[:, -1],
            "listener": NO_ONE,
            "target": target,
            "utterance": after.utterance,
            "response": after.response,
            "length": games.world.lengths[after.utterance],
            "correct": after.response == target,
            "expected_length": expected_length(games.world, after),
            "expected_accuracy": after.expected_accuracy,
            "p_membership": np.nan,
            "context": after.context,
            "condition": np.array([self.names["condition"].index(name) for name in AUDIENCES])[audience],
            "listener_community": np.where(audience == 0, own, out_group),
            "listener_kind": 0,
            **dict.fromkeys(("listener_first_episode", "listener_last_episode"), society.episodes + 1),
            **{
                f"speaker_{name}": each[:, -1]
                for name, each in self._facts_of(every_episode, shard, games).items()
            },
            **self._repair_columns(None),
        }
        columns |= {
            f"{role}_thinks_{name}": np.nan for name in self.guessed for role in ("speaker", "listener")
        }
        return _flatten(
            columns | _chances(after), after.utterance.shape, society.present(society.episodes - 1)[agent]
        )

    def _runs(self, shard: Shard, games: SimulatedGames) -> dict[str, Any]:
        curves = measure(games)
        values = np.concatenate([curve.values for curve in curves], axis=1, dtype=float)
        cells = {
            "run": np.arange(len(values), dtype=np.int32)[:, None],
            "measure": np.concatenate(
                [np.full(len(curve.blocks), n, np.int16) for n, curve in enumerate(curves)]
            ),
            "episode": np.concatenate([curve.episodes for curve in curves]).astype(np.int32),
            "block": np.concatenate([curve.blocks for curve in curves]).astype(np.int32),
            "value": values,
        }
        columns = _flatten(cells, values.shape, ~np.isnan(values))
        return columns | {
            "measure": pd.Categorical.from_codes(columns["measure"], [curve.name for curve in curves])
        }

    def _beliefs(self, shard: Shard, games: SimulatedGames) -> dict[str, Any]:
        lexicons = games.trials.lexicons
        assert lexicons is not None
        seats, more = (
            games.identities(games.pairs)[:, :, :, None, None, :, None, None],
            (..., None, None, None),
        )
        word, meant = np.indices(games.world.shape, sparse=True)
        cells = {name: each[more] for name, each in _places(games).items()}
        cells |= {
            "agent": seats,
            "partner": np.flip(seats, 5),
            "word": word,
            "object": meant,
            "meaning": lexicons,
        }
        columns = _flatten(cells, lexicons.shape, games.played[more])
        named = {name: self._players(columns[name], shard) for name in ("agent", "partner")}
        named["word"] = self._named("word", columns["word"], games.world.words)
        return columns | named | {"object": self._named("object", columns["object"], games.world.objects)}

    def _agents(self, shard: Shard, games: SimulatedGames) -> dict[str, Any]:
        society = shard.plan.structure.society
        shape = len(games.trials.target), len(society.agents)
        run, agent = np.indices(shape, sparse=True)
        cells, varied = (
            {"run": run, "agent": agent, "community": games.membership[0, agent]},
            self.job.experiment.vary,
        )
        for column, name in zip(distinct_names(varied, cells, "varied_"), varied, strict=True):
            cells[column] = games.params[name]
        columns = _flatten(cells, shape)
        return columns | {
            "agent": self._players(columns["agent"], shard),
            "community": self._named("community", columns["community"], society.communities),
        }


def _stays(generation: np.ndarray | None, society: Society) -> tuple[np.ndarray, np.ndarray]:
    """By run, episode and agent: the first and the last episode, from 1, of whoever is there."""
    if generation is None:
        generation = np.zeros((1, society.episodes, len(society.agents)), int)
    episodes = np.arange(1, society.episodes + 1, dtype=np.int32)[:, None]
    arrives, leaves = (np.diff(generation, axis=1, **{end: -2}) != 0 for end in ("prepend", "append"))
    first = np.maximum.accumulate(np.where(arrives, episodes, 0), axis=1)
    return first, np.minimum.accumulate(np.where(leaves, episodes, episodes[-1])[:, ::-1], axis=1)[:, ::-1]


def _places(games: SimulatedGames) -> dict[str, Any]:
    """Each trial's run, episode, block, and number within its pair's episode."""
    shape: Sequence[int] = games.trials.target.shape
    run, episode, _, block, _ = np.indices(shape, np.int32, sparse=True)
    played = np.broadcast_to(games.played, (len(games.played), *shape[1:]))
    trial = played.reshape(*played.shape[:3], -1).cumsum(axis=-1, dtype=np.int32).reshape(played.shape)
    return {"run": run, "episode": episode + 1, "block": block + 1, "trial": trial}


def _chances(choices: Any) -> dict[str, np.ndarray]:
    def of(chances: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        return np.take_along_axis(chances, chosen[..., None], axis=-1)[..., 0]

    return {
        "p_utterance": of(choices.speaking, choices.utterance),
        "p_response": of(choices.listening, choices.response),
    }


def _flatten(
    columns: Mapping[str, Any], shape: tuple[int, ...], kept: Any = np.True_
) -> dict[str, np.ndarray]:
    if kept.all():
        return {name: np.broadcast_to(values, shape).flatten() for name, values in columns.items()}
    return {
        name: np.broadcast_to(values, shape)[np.broadcast_to(kept, shape)] for name, values in columns.items()
    }
