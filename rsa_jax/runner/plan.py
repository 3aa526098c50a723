"""A structure and a method, built into the game that kernels compile."""

import functools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rsa_jax.game.agents import Agent, Heuristic, Reasoner, Reinforcement
from rsa_jax.game.loop import Game
from rsa_jax.game.states import Merging
from rsa_jax.inference.bank import Bank
from rsa_jax.inference.belief import Engine, Horizon
from rsa_jax.inference.enumeration import Enumeration, count_lexicons
from rsa_jax.inference.lineage import Lineage
from rsa_jax.inference.particles import Particles
from rsa_jax.model.priors import Gaussian
from rsa_jax.model.symmetry import Symmetries
from rsa_jax.model.theory import Theory
from rsa_jax.runner.devices import cache_block
from rsa_jax.runner.methods import Method, default_particles
from rsa_jax.runner.structure import Structure, built_in_sites
from rsa_jax.runner.theories import build_theory

#: Up to this many partners stay in an agent's memory. More would slow every trial, so they are archived.
FEW_PARTNERS = 3
_symmetries = functools.cache(Symmetries)


@dataclass(frozen=True, eq=False)
class Plan:
    structure: Structure
    method: Method
    #: What to record besides what the experiment asks for.
    record: tuple[str, ...] = ()

    def with_effort(self, effort: int) -> "Plan":
        return Plan(self.structure, self.method._replace(effort=effort, unproven=False))

    @cached_property
    def game(self) -> Game:
        structure, experiment = self.structure, self.structure.experiment
        horizon, archived = structure.horizon, 0
        agent = self.agent(horizon, self._in_step)
        if horizon.partners > FEW_PARTNERS and getattr(getattr(agent, "engine", None), "archives", False):
            # Without repeated meetings, every partner starts from the same blank record.
            horizon, archived = replace(horizon, most_partners=2), horizon.partners if horizon.revisits else 1
            agent = self.agent(horizon, self._in_step)
        sharing = "agent" if experiment.vary else "setting"
        if self.method.engine == "enumerate" and self.method.effort:
            sharing = "agent"  # One draw of the population's sites for all would favour a word in every run.
        if self.method.engine == "bank":
            # Agents may share a bank only if renaming its words keeps its noise from coordinating them.
            alike = isinstance(agent, Reasoner) and agent.symmetries and agent.symmetries.all_words_alike
            sharing = "tile" if alike and not experiment.vary else "agent"
        light = sharing != "agent" and self.method.engine in ("bank", "enumerate", "none")
        return Game(
            agent=agent,
            schedule=structure.schedule,
            horizon=horizon,
            sharing=sharing,
            tile=min(16, max(1, structure.pairs_per_episode // 4)) if light else 1,
            feedback=experiment.feedback,
            post_test=experiment.post_test,
            hidden_from=self.structure.hidden_from,
            record=(*experiment.record, *self.record),
            archived_partners=archived,
        )

    def agent(self, horizon: Horizon, in_step: bool = False) -> Agent:
        experiment, world, method = self.structure.experiment, self.structure.world, self.method
        if method.engine == "none":
            return Heuristic(experiment.agent if callable(experiment.agent) else Reinforcement, world)
        theory = build_theory(experiment, world, method.guesses, method.fades)
        symmetries = None
        if method.relabel and not experiment.has_code:
            mirrored = np.allclose(experiment.fits, 1 - np.flip(experiment.fits), rtol=0, atol=1e-9)
            alike = experiment.prior != "binned" or len(world.objects) > 2 or mirrored
            symmetries = _symmetries(world, method.leaning, alike)
        return Reasoner(theory, self._engine(theory, horizon, in_step), horizon, symmetries)

    def _engine(self, theory: Theory, horizon: Horizon, in_step: bool) -> Engine:
        sites, (engine, effort, pooling, *_) = self.structure.sites, self.method
        if engine != "bank" and pooling == "none" and isinstance(sites.prior, Gaussian):
            sites = built_in_sites(Gaussian(pooled=False), sites.world)
        parts = theory, sites, horizon
        # Working out a lexicon's tables, with their gradient, keeps about four tables of floats in use.
        block = cache_block(16 * self.structure.cells)
        if engine == "enumerate":
            return Enumeration(*parts, effort, can_rule_out=self.can_rule_out, in_step=in_step)
        if engine == "bank":
            return Bank(*parts, effort, pooling, can_rule_out=False)
        if engine == "lineage":
            return Lineage(*parts, effort, block)
        if engine == "svi":
            from rsa_jax.inference.svi import Variational

            return Variational(*parts, size=4 * default_particles(self.structure), steps=effort)
        if engine == "nuts":
            from rsa_jax.inference.nuts import NoUTurn

            return NoUTurn(*parts, effort)
        return Particles(*parts, effort, block)

    @property
    def float_type(self) -> type:
        return np.float64 if self.method.precise else np.float32

    @property
    def lexicons(self) -> int:
        """How many lexicons a belief weighs."""
        if self.method.engine == "enumerate":
            return count_lexicons(self.structure.sites)
        return (
            default_particles(self.structure) if self.method.engine == "svi" else max(1, self.method.effort)
        )

    @property
    def own_tables(self) -> bool:
        """Whether each agent works out the recursion for lexicons of its own."""
        return self.game.sharing == "agent" or self.method.engine == "lineage"

    @property
    def can_rule_out(self) -> bool:
        """Whether a lexicon may give an observation no chance at all."""
        experiment = self.structure.experiment
        zeros = {"binned": {0.0, 1.0} & set(experiment.fits)}.get(str(experiment.prior), True)
        return bool(experiment.has_code or (zeros and not self.method.always_guesses))

    @property
    def _in_step(self) -> bool:
        structure = self.structure
        alike = len(structure.world.contexts) == 1 and not (self.method.relabel or structure.design)
        return alike and structure.schedule.targets in ("first", "ordered")

    @property
    def merging(self) -> Merging:
        experiment = self.structure.experiment
        return Merging(
            any_order=not (self.method.fades or self.can_rule_out),
            by_target=experiment.learn_from == "target" or experiment.likelihood is not None,
            tile=min(1024, cache_block(8 * self.lexicons) or 1024),
        )
