"""An experiment apart from its traced numbers: what all the settings of a numeric grid share."""

import functools
from functools import cached_property
from typing import Any

import numpy as np

from rsa_jax.errors import blaming
from rsa_jax.experiment.building import build_world, episode_shape, stage
from rsa_jax.experiment.checks import extremes
from rsa_jax.experiment.code import UserCode, import_user_code
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.topologies import topology_of
from rsa_jax.forking import refuse_if_forked
from rsa_jax.game.dice import Use, host_generator
from rsa_jax.game.schedule import Schedule
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.inference.belief import Horizon
from rsa_jax.inference.sites import Sites, read_sites
from rsa_jax.runner.design import Design, lay_out
from rsa_jax.runner.theories import build_theory
from rsa_jax.runner.user_functions import with_traced_functions


class Structure:
    """An experiment apart from its traced numbers, with its users' functions imported."""

    def __init__(self, experiment: Experiment, user_code: UserCode | None = None) -> None:
        refuse_if_forked()
        self.world, self.society = stage(experiment)
        self.topology = topology_of(experiment)
        loaded = (user_code or import_user_code(experiment)).inserted_in(experiment)
        self.experiment = with_traced_functions(loaded, self.world)
        self.schedule = Schedule(
            self.world,
            *episode_shape(experiment, self.world),
            experiment.targets,
            experiment.swap_roles,
            drawn_contexts=len(build_world(experiment).contexts),
        )
        self.design: Design | None = None
        if experiment.design:
            self.design = lay_out(experiment.design, self.society, self.world)

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value, np.float32) for name, value in self.experiment.numbers().items()}

    @cached_property
    def sites(self) -> Sites:
        prior = build_theory(self.experiment, self.world).prior
        if not self.experiment.is_code("prior"):
            return built_in_sites(prior, self.world)
        with blaming("prior"):
            return _users_sites(
                prior, self.world, tuple((name, each.shape) for name, each in self.params.items())
            )

    @cached_property
    def fixed_pairs(self) -> np.ndarray | None:
        if self.design:
            return self.design.pairs
        return None if self.topology.is_random else self._draw_pairs(0)

    @cached_property
    def horizon(self) -> Horizon:
        society, pairs = self.society, self.fixed_pairs
        revisits = society.episodes > 1
        if pairs is not None:
            met = np.sort(pairs[pairs[..., 0] < len(society.agents)], axis=-1)
            revisits = len(np.unique(met, axis=0)) < len(met)
        return Horizon(
            episodes=society.episodes,
            trials=self.schedule.trials,
            communities=tuple((np.bincount(society.membership) / len(society.agents)).tolist()),
            revisits=revisits,
            strangers=self.experiment.post_test
            or self.experiment.is_code("utility")
            or self.experiment.is_code("listener"),
            hidden=self.experiment.unknown_from is not None,
            most_partners=self.topology.most_partners(self.experiment, society) if revisits else None,
        )

    @property
    def hidden_from(self) -> int | None:
        return None if self.experiment.unknown_from is None else self.experiment.unknown_from - 1

    @property
    def cells(self) -> int:
        """The size of one lexicon's table in one context."""
        return len(self.world.utterances) * len(self.world.objects)

    @property
    def pairs_per_episode(self) -> int:
        return self.design.pairs.shape[1] if self.design else len(self.society.agents) // 2

    @property
    def trials_per_run(self) -> int:
        return self.society.episodes * self.pairs_per_episode * self.schedule.trials

    def script(self, runs: np.ndarray) -> Script:
        """The script of these runs. What differs between runs has them on its first axes."""
        experiment, society = self.experiment, self.society

        def each_run(draw: Any) -> np.ndarray:
            distinct, places = np.unique(runs, return_inverse=True)
            return np.stack([draw(run) for run in distinct.tolist()])[places]

        pairs = self.fixed_pairs
        if pairs is None:
            pairs = each_run(self._draw_pairs)
        own = {name: each_run(functools.partial(self._own_values, name)) for name in experiment.vary}
        trials = self.design.trials if self.design else ScriptedTrials()
        return Script(pairs, np.array(society.membership, np.int32), own, trials)

    def _draw_pairs(self, run: int) -> np.ndarray:
        rng = host_generator(self.experiment.seed, Use.PAIRING, run)
        return self.topology.draw_pairs(self.experiment, self.society, rng)

    def _own_values(self, name: str, run: int) -> np.ndarray:
        variation, agents = self.experiment.vary[name], len(self.society.agents)
        rng = host_generator(self.experiment.seed, Use.PARAMETER, run, *name.encode())
        if variation.lognormal:
            median, sd = variation.lognormal
            values = np.clip(median * rng.lognormal(0, sd, agents), *extremes(variation))
        elif variation.uniform:
            values = rng.uniform(*variation.uniform, agents)
        else:
            values = np.array(
                variation.agents or np.take(variation.communities or (), self.society.membership)
            )
        return values.astype(np.float32)


@functools.lru_cache(256)
def _users_sites(prior: Any, world: Any, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Sites:
    return read_sites(prior, world, {name: np.zeros(shape, np.float32) for name, shape in shapes})


@functools.cache
def built_in_sites(prior: Any, world: Any) -> Sites:
    return read_sites(prior, world, Experiment().numbers())
