"""From the runner's arrays to the tables that users see, where all counts from 1 and goes by name."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rsa_jax.experiment.code import reference
from rsa_jax.runner.games import Games
from rsa_jax.runner.job import Job, Page
from rsa_jax.runner.measures import measure
from rsa_jax.runner.settling import Settled
from rsa_jax.runner.shards import OK, Computed, Shard

AUDIENCES = ("in_group", "out_group")
STRANGER, OTHER_COMMUNITY = "stranger", "other"


class Tables:
    """Builds a job's tables piece by piece. All pieces of a table have the same columns and categories."""

    def __init__(self, job: Job) -> None:
        self.job, structures = job, job.structures
        experiments = [each.experiment for each in structures]
        self.post_test = any(each.post_test for each in experiments)
        self.names = {
            "object": _union(each.world.objects for each in structures),
            "word": _union(each.world.words for each in structures),
            "utterance": _union(each.world.utterances for each in structures),
            "context": _union(each.world.context_names for each in structures),
            "agent": _union([*(each.society.agents for each in structures), [STRANGER] * self.post_test]),
            "community": _union(
                [*(each.society.communities for each in structures), [OTHER_COMMUNITY] * self.post_test]
            ),
            "condition": _union(
                [
                    [row.condition for row in job.experiment.design or () if row.condition],
                    AUDIENCES * self.post_test,
                ]
            ),
            "phase": ["game", "post_test"],
        }
        self.numbered = all(isinstance(each.agents, int) for each in experiments)
        self.contexts = any(
            each.contexts or len(structure.world.contexts) > 1
            for each, structure in zip(experiments, structures, strict=True)
        )
        self.communities = self.post_test or any(len(each.society.communities) > 1 for each in structures)
        self.guessed = _union(each.society.communities for each in structures if each.horizon.hidden)
        #: The tables with a row for each run or trial that this job can give.
        self.details: dict[str, Callable[[Shard, Games], dict[str, Any]]] = {
            "trials": self._trials,
            "runs": self._runs,
        }
        if "beliefs" in job.experiment.record:
            self.details["beliefs"] = self._beliefs
        if job.experiment.vary:
            self.details["agents"] = self._agents

    def detail(self, name: str, shard: Shard, computed: Computed) -> pd.DataFrame:
        """One shard's part of a table. A setting that failed has no rows."""
        assert computed.games is not None
        columns = self.details[name](shard, computed.games)
        place = columns.pop("run")
        setting, run = (
            np.divmod(place, len(shard.runs))
            if len(shard.rows) > 1
            else (np.zeros(len(place), np.int8), place)
        )
        swept = {name: values.take(setting) for name, values in self.swept(shard.rows).items()}
        table = pd.DataFrame(
            swept | {"run": (run + shard.runs.start + 1).astype(np.int32)} | columns, copy=False
        )
        good = computed.status == OK
        return table if good.all() else table[good[setting]].reset_index(drop=True)

    def swept(self, rows: np.ndarray) -> dict[str, Any]:
        columns = {}
        for name, levels in self.job.settings.levels.items():
            codes = self.job.settings.codes[name][rows]
            if all(isinstance(level, int | float) for level in levels):
                columns[name] = np.array(levels)[codes]
            else:
                columns[name] = pd.array([str(reference(level)) for level in levels], dtype="str").take(codes)
        return columns

    def page(
        self, page: Page, results: Iterable[Computed], settled: Mapping[int, Settled]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A page's summary, and its diagnostics, which have a row for each setting."""
        job, rows = self.job, np.array(page.rows)
        methods = [plan.method for plan in job.plans]
        facts = {
            "status": np.full(len(rows), OK, object),
            "engine": np.array([method.engine for method in methods])[job.plan_of[rows]],
            "effort": np.array([method.effort for method in methods])[job.plan_of[rows]],
            "settled_gap": np.full(len(rows), np.nan),
            "least_ess": np.full(len(rows), np.inf),
            "runs_redone": np.zeros(len(rows), int),
        }
        for row in settled.keys() & set(page.rows):
            (
                facts["effort"][row - rows[0]],
                facts["settled_gap"][row - rows[0]],
                facts["status"][row - rows[0]],
            ) = settled[row]
        totals: dict[int, tuple[np.ndarray, Any]] = {}
        for shard, computed in zip(page.shards, results, strict=False):
            at = shard.rows - rows[0]
            facts["status"][at] = np.where(facts["status"][at] == OK, computed.status, facts["status"][at])
            facts["least_ess"][at] = np.minimum(facts["least_ess"][at], computed.ess)
            facts["runs_redone"][at] += computed.redone
            totals[at[0]] = at, totals[at[0]][1].merge(computed.sums) if at[0] in totals else computed.sums
        facts["least_ess"][np.isinf(facts["least_ess"])] = np.nan
        diagnostics = pd.DataFrame(self.swept(rows) | facts).astype({"status": "str"})
        return self._summary(rows, list(totals.values()), facts["status"]), diagnostics

    def _summary(
        self, rows: np.ndarray, totals: list[tuple[np.ndarray, Any]], status: np.ndarray
    ) -> pd.DataFrame:
        exact, good = self.job.experiment.exact, status == OK
        names = _union([["length"], *(sums.names.tolist() for _, sums in totals)])
        failed = np.flatnonzero(~good)
        ones, nothing = np.ones_like(failed), np.full(len(failed), np.nan)
        parts: list[tuple[np.ndarray, ...]] = [(failed, 0 * ones, ones, ones, nothing, nothing, 0 * ones)]
        for at, sums in totals:
            setting, cell = np.nonzero((sums.n > 0) & good[at, None])
            codes = np.array([names.index(name) for name in sums.names])
            se, n = (np.zeros(sums.n.shape), 0 * sums.n) if exact else (sums.se, sums.n)
            cells = codes[cell], sums.episodes[cell], sums.blocks[cell]
            parts.append((at[setting], *cells, *(each[setting, cell] for each in (sums.mean, se, n))))
        setting, *columns = (np.concatenate(each) for each in zip(*parts, strict=True))
        order = np.argsort(setting, kind="stable")
        table = dict(
            zip(
                ("measure", "episode", "block", "mean", "se", "n"),
                (each[order] for each in columns),
                strict=True,
            )
        )
        table["measure"] = pd.array(names, dtype="str").take(table["measure"])
        if self.job.settings.levels:
            table["status"] = pd.array(status, dtype="str").take(setting[order])
        return pd.DataFrame(self.swept(rows[setting[order]]) | table, copy=False)

    def _named(self, kind: str, codes: np.ndarray, own: Iterable[str]) -> Any:
        """`codes` count along `own`; −1 is no value."""
        if kind == "agent" and self.numbered:
            return np.where(codes == len(list(own)) - 1, 0, codes + 1).astype(np.int32)
        names, own = self.names[kind], list(own)
        if own != names[: len(own)]:
            places = {name: place for place, name in enumerate(names)}
            codes = np.array([*(places.get(name, -1) for name in own), -1])[codes]
        return pd.Categorical.from_codes(codes, pd.Index(names, dtype="str"), validate=False)

    def _trials(self, shard: Shard, games: Games) -> dict[str, Any]:
        world, society = games.world, games.society
        columns = self._game_columns(shard, games)
        if games.post_test is not None:
            after = self._post_test_columns(games)
            order = np.argsort(np.concatenate([columns["run"], after["run"]]), kind="stable")
            columns = {
                name: np.concatenate([each, after[name].astype(each.dtype)])[order]
                for name, each in columns.items()
            }
        agents, communities = (*society.agents, STRANGER), (*society.communities, OTHER_COMMUNITY)
        kinds = {
            "phase": ("phase", self.names["phase"]),
            "condition": ("condition", self.names["condition"]),
            "utterance": ("utterance", world.utterances),
            "context": ("context", world.context_names),
        }
        kinds |= dict.fromkeys(("speaker", "listener"), ("agent", agents))
        kinds |= dict.fromkeys(("target", "response"), ("object", world.objects))
        kinds |= dict.fromkeys(("speaker_community", "listener_community"), ("community", communities))
        return {
            name: self._named(kinds[name][0], each, kinds[name][1]) if name in kinds else each
            for name, each in columns.items()
        }

    def _game_columns(self, shard: Shard, games: Games) -> dict[str, np.ndarray]:
        trials, design = games.trials, shard.plan.structure.design
        columns: dict[str, Any] = _places(games) | {
            "phase": np.int8(0),
            "speaker": games.speaker,
            "listener": games.listener,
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
                columns["condition"] = codes.reshape(trials.target.shape[1:])
        if self.communities:
            columns |= {
                f"{role}_community": games.community(columns[role]) for role in ("speaker", "listener")
            }
        if trials.speaking is not None:
            columns |= _chances(trials)
        for name in self.guessed:
            for role, side in (("speaker", games.side), ("listener", 1 - games.side)):
                guess = np.float32(np.nan)
                if trials.membership is not None and name in games.society.communities:
                    both = trials.membership[..., games.society.communities.index(name)]
                    guess = np.where(side == 0, both[..., 0], both[..., 1])
                columns[f"{role}_thinks_{name}"] = guess
        return _flatten(columns, trials.target.shape, games.played)

    def _post_test_columns(self, games: Games) -> dict[str, np.ndarray]:
        assert games.post_test is not None
        after, society = games.post_test, games.society
        run, agent, audience, target = np.indices(after.utterance.shape, sparse=True)
        own = games.community(agent)
        columns = {
            "run": run,
            "episode": society.episodes + 1,
            "block": 1,
            "trial": 1 + audience * after.utterance.shape[-1] + target,
            "phase": 1,
            "speaker": agent,
            "listener": len(society.agents),
            "target": target,
            "utterance": after.utterance,
            "response": after.response,
            "length": games.world.lengths[after.utterance],
            "correct": after.response == target,
            "context": after.context,
            "condition": np.array([self.names["condition"].index(name) for name in AUDIENCES])[audience],
            "speaker_community": own,
            "listener_community": (own + audience) % max(2, len(society.communities)),
        }
        columns |= {
            f"{role}_thinks_{name}": np.nan for name in self.guessed for role in ("speaker", "listener")
        }
        return _flatten(columns | _chances(after), after.utterance.shape)

    def _runs(self, shard: Shard, games: Games) -> dict[str, Any]:
        curves = measure(games, shard.plan.structure.experiment.measures)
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

    def _beliefs(self, shard: Shard, games: Games) -> dict[str, Any]:
        lexicons, agents = games.trials.lexicons, (*games.society.agents, STRANGER)
        seats, more = games.pairs[:, :, :, None, None, :, None, None], (..., None, None, None)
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
        named = {name: self._named("agent", columns[name], agents) for name in ("agent", "partner")}
        named["word"] = self._named("word", columns["word"], games.world.words)
        return columns | named | {"object": self._named("object", columns["object"], games.world.objects)}

    def _agents(self, shard: Shard, games: Games) -> dict[str, Any]:
        society, shape = games.society, (len(games.trials.target), len(games.society.agents))
        run, agent = np.indices(shape, sparse=True)
        own = {name: games.params[name] for name in self.job.experiment.vary}
        columns = _flatten({"run": run, "agent": agent, "community": games.community(agent)} | own, shape)
        return columns | {
            "agent": self._named("agent", columns["agent"], (*society.agents, STRANGER)),
            "community": self._named("community", columns["community"], society.communities),
        }


def _places(games: Games) -> dict[str, Any]:
    """Each trial's run, episode, block, and number within its pair's episode."""
    shape = games.trials.target.shape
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


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for names in lists for name in names))
