"""An experiment apart from its traced numbers: what all the settings of a numeric grid share."""

import copy
import functools
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from rsa_jax.errors import blaming
from rsa_jax.experiment.building import build_world, episode_shape, stage
from rsa_jax.experiment.changes import has_turnover, in_order, rate_by_episode
from rsa_jax.experiment.checks import extremes
from rsa_jax.experiment.code import UserCode, import_user_code
from rsa_jax.experiment.host_random import Streams
from rsa_jax.experiment.kinds import as_kind
from rsa_jax.experiment.schema import Experiment
from rsa_jax.experiment.society import correlations
from rsa_jax.experiment.topologies import first_speaker_is_random, topology_of
from rsa_jax.experiment.world import World
from rsa_jax.forking import refuse_if_forked
from rsa_jax.game.keys import Use
from rsa_jax.game.schedule import Schedule
from rsa_jax.game.script import Script, ScriptedTrials
from rsa_jax.inference.engine import MemoryShape
from rsa_jax.inference.sites import Sites, read_sites
from rsa_jax.model.periods import Periods
from rsa_jax.model.priors import NormalLevels, Prior
from rsa_jax.runner.design import DesignScript, script_of_design
from rsa_jax.runner.theories import build_prior
from rsa_jax.runner.user_functions import with_traced_functions


class Structure:
    """An experiment apart from its traced numbers, with its users' functions imported."""

    def __init__(self, experiment: Experiment, user_code: UserCode | None = None) -> None:
        refuse_if_forked()
        self.world, self.society = stage(experiment)
        self.topology = topology_of(experiment)
        user_code = user_code or import_user_code(experiment)
        loaded = user_code.inserted_in(experiment)
        self.experiment = with_traced_functions(loaded, self.world)
        #: The same for each kind of agent that reasons or learns.
        self.kind_experiments = {
            name: with_traced_functions(user_code.inserted_in(as_kind(experiment, name)), self.world)
            for name, kind in experiment.kinds.items()
            if "says" not in kind
        }
        self.schedule = Schedule(
            self.world,
            *episode_shape(experiment, self.world),
            experiment.targets,
            experiment.swap_roles,
            drawn_contexts=len(build_world(experiment).contexts),
            repairs=0
            if experiment.repair_above is None
            else min(experiment.most_repairs, len(self.world.utterances) - 1),
        )
        self.design: DesignScript | None = None
        if experiment.design:
            self.design = script_of_design(experiment.design, self.society, self.world)

    def as_kind(self, name: str) -> Structure:
        own = copy.copy(self)
        own.experiment, own.memory_shape = self.kind_experiments[name], self.memory_shape
        for stale in ("params", "prior", "sites", "unpooled_sites"):
            vars(own).pop(stale, None)
        return own

    @property
    def experiments(self) -> list[Experiment]:
        """Its own, and that of each kind."""
        return [self.experiment, *self.kind_experiments.values()]

    @property
    def rules_ask_of_strangers(self) -> bool:
        return any(each.is_code("utility") or each.is_code("listener") for each in self.experiments)

    @cached_property
    def periods(self) -> Periods:
        numbers = self.experiment.numbers()
        return Periods(
            tuple(
                (change["episode"] - 1, key, f"changes.{name}.{key}")
                for name, change in in_order(self.experiment)
                for key in change
                if f"changes.{name}.{key}" in numbers
            )
        )

    @cached_property
    def most_places_met(self) -> int:
        """The most partners of one agent, counting an agent and its successors as one."""
        return self.topology.most_partners(self.experiment, self.society)

    @cached_property
    def params(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value, np.float32) for name, value in self.experiment.numbers().items()}

    @cached_property
    def prior(self) -> Prior:
        return build_prior(self.experiment)

    @cached_property
    def sites(self) -> Sites:
        return self._sites_of(self.prior)

    @cached_property
    def unpooled_sites(self) -> Sites:
        """The sites that suffice where partners share nothing."""
        return (
            self._sites_of(self.prior.without_pooling())
            if isinstance(self.prior, NormalLevels)
            else self.sites
        )

    @cached_property
    def fixed_pairs(self) -> np.ndarray | None:
        if self.design:
            return self.design.pairs
        return None if self.topology.is_random else self._draw_pairs(Streams.of_seed(0))[0]

    @cached_property
    def memory_shape(self) -> MemoryShape:
        society, pairs = self.society, self.fixed_pairs
        revisits = society.episodes > 1
        if pairs is not None:
            met = np.sort(pairs[pairs[..., 0] < len(society.agents)], axis=-1)
            revisits = len(np.unique(met, axis=0)) < len(met)
        return MemoryShape(
            episodes=society.episodes,
            trials=self.schedule.trials,
            communities=tuple((np.bincount(society.membership) / len(society.agents)).tolist()),
            revisits=revisits,
            strangers=self.experiment.post_test or self.rules_ask_of_strangers,
            hidden=self.experiment.unknown_from is not None,
            most_partners=self.most_places_met if revisits and not has_turnover(self.experiment) else None,
            repairs=self.schedule.repairs,
            correlations=correlations(society.groups),
        )

    @property
    def outcomes(self) -> int:
        """How many ways one trial can go: its context, target, utterance and response."""
        return len(self.world.contexts) * self.world.cells * len(self.world.objects)

    @property
    def pairs_per_episode(self) -> int:
        return self.design.pairs.shape[1] if self.design else self.topology.most_pairs(self.society)

    @property
    def trials_per_run(self) -> int:
        return self.society.episodes * self.pairs_per_episode * self.schedule.trials

    def script(self, runs: np.ndarray) -> Script:
        """The script of these runs. What differs between runs has them on its first axes."""
        experiment, society = self.experiment, self.society

        def each_run(use: Use, draw: Callable[[Streams], np.ndarray]) -> np.ndarray:
            drawn = draw(Streams.of_seed(experiment.seed).at(int(use), runs.ravel()))
            return drawn.reshape(*runs.shape, *drawn.shape[1:])

        pairs = self.fixed_pairs
        if pairs is None:
            pairs = each_run(Use.PAIRING, self._draw_pairs)
        if first_speaker_is_random(experiment, society):
            pairs = np.where(each_run(Use.FIRST_SPEAKER, self._second_speaks_first), pairs[..., ::-1], pairs)
        own = {
            name: each_run(Use.PARAMETER, functools.partial(self._own_values, name))
            for name in experiment.vary
        }
        trials = self.design.trials if self.design else ScriptedTrials()
        kind = np.array(society.kind_of, np.int32) if society.kinds else None
        generation = each_run(Use.TURNOVER, self._draw_generations) if has_turnover(experiment) else None
        return Script(pairs, np.array(society.membership, np.int32), own, trials, kind, generation)

    def for_known_trials(self, world: World, memory_shape: MemoryShape) -> Structure:
        """The same model, for scripts that fix every trial and have their own contexts and partners."""
        known = copy.copy(self)
        known.world, known.memory_shape = world, memory_shape
        known.schedule = Schedule.of_known_trials(world, memory_shape.trials, memory_shape.repairs)
        known.society = replace(self.society, episodes=memory_shape.episodes)
        known.most_places_met = memory_shape.partners
        return known

    def _sites_of(self, prior: Prior) -> Sites:
        with blaming("prior"):
            return _traced_sites(
                prior, self.world, tuple((name, each.shape) for name, each in self.params.items())
            )

    def _draw_pairs(self, runs: Streams) -> np.ndarray:
        return self.topology.draw_pairs(self.experiment, self.society, runs)

    def _by_episode(self, runs: Streams, count: int) -> Float[np.ndarray, "run episode count"]:
        return Streams(runs.states[:, None]).at(np.arange(self.society.episodes)).uniforms(count)

    def _second_speaks_first(self, runs: Streams) -> np.ndarray:
        return self._by_episode(runs, self.pairs_per_episode)[..., None] < 0.5

    def _draw_generations(self, runs: Streams) -> np.ndarray:
        episodes, agents = self.society.episodes, len(self.society.agents)
        chances = rate_by_episode(self.experiment, "turnover", episodes)[:, None]
        # Only an agent who was there in the episode before can be replaced.
        stayed = self.society.present(np.arange(episodes)) & self.society.present(np.arange(episodes) - 1)
        return np.cumsum((self._by_episode(runs, agents) < chances) & stayed, axis=1, dtype=np.int32)

    def _own_values(self, name: str, runs: Streams) -> np.ndarray:
        variation, agents, runs = (
            self.experiment.vary[name],
            len(self.society.agents),
            runs.at(*name.encode()),
        )
        if variation.lognormal:
            median, sd = variation.lognormal
            values = np.clip(median * np.exp(sd * runs.normals(agents)), *extremes(variation))
        elif variation.uniform:
            low, high = variation.uniform
            values = low + (high - low) * runs.uniforms(agents)
        else:
            listed = variation.agents or np.take(variation.communities or (), self.society.membership)
            values = np.tile(listed, (len(runs.states), 1))
        return values.astype(np.float32)


@functools.lru_cache(256)
def _traced_sites(prior: Prior, world: World, shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> Sites:
    return read_sites(prior, world, {name: np.zeros(shape, np.float32) for name, shape in shapes})
