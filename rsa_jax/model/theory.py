"""One general model: meanings, the recursion and decision rules, put together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from rsa_jax.experiment.world import World
from rsa_jax.model import meanings, rules
from rsa_jax.model.logspace import along, floored
from rsa_jax.model.meanings import Params
from rsa_jax.model.periods import Periods
from rsa_jax.model.recursion import Table, rsa, speak


@dataclass(frozen=True)
class Theory:
    """The structure of a model. Its numbers travel apart, as `params`, so that they can be traced."""

    world: World
    meaning: meanings.Meaning
    utility: rules.Utility
    listener: rules.ListenerRule
    likelihood: rules.LikelihoodRule
    depth: int = 1
    tradeoff: bool = False
    imagines_literal: bool = False
    #: Whether its rules are those of the marginal recursion.
    marginal: bool = False
    #: Without these, `epsilon` is 0 and `discount` is 1, and their arithmetic is left out.
    guesses: bool = True
    fades: bool = True
    #: Whether a lexicon may give an observation no chance at all. Guarding against that costs time.
    can_rule_out: bool = True
    rule_state: Callable[[World, Params], rules.RuleState] | None = None
    #: Of the parameters that the tables depend on. Evidence keeps the values under which it was seen.
    periods: Periods = Periods()  # noqa: RUF009

    @property
    def count_tables(self) -> int:
        """A lexicon has a table for each context in each period. Engines see its number as the context."""
        return len(self.world.contexts) * len(self.periods.starts)

    def table_number(self, context: Array, params: Params) -> Array:
        return (
            context + len(self.world.contexts) * self.periods.number(params)
            if self.periods.changes
            else context
        )

    def score(
        self, tables: rules.Tables, seen: rules.Observation, params: Params
    ) -> Float[Array, " lexicon"]:
        """The log likelihood of an observation whose context is a table's number."""
        context, params = self._context_and_params(seen.context, params)
        return floored(self.likelihood(tables, seen._replace(context=context), params))

    def _context_and_params(self, table: Any, params: Params) -> tuple[Any, Params]:
        if not self.periods.changes:
            return table, params
        period, context = jnp.divmod(table, len(self.world.contexts))
        return context, self.periods.at(params, jnp.array(self.periods.starts)[period])

    def weights(self, params: Params) -> tuple[Array, Array, Array]:
        """The weight on informativity, then the costs to the agent and to its imagined speaker."""
        alpha, cost = params["alpha"], params["cost_weight"] * self.world.costs
        if self.tradeoff:
            return alpha * (1 - params["cost_weight"]), alpha * cost, cost
        return alpha, cost, cost

    def tables(
        self, lexicons: Float[Array, "word object lexicon"], context: ArrayLike, params: Params
    ) -> rules.Tables:
        return self.as_tables(*self.recursion(lexicons, context, params))

    def recursion(
        self, lexicons: Float[Array, "word object lexicon"], context: ArrayLike, params: Params
    ) -> tuple[Table, ...]:
        """log L0, log Sn and log Ln under each lexicon, in one context; then log S1, if the rules need it."""
        assert lexicons.shape[:-1] == self.world.shape
        context, params = self._context_and_params(context, params)
        if self.meaning in meanings.BATCHED:
            log_fit = self.meaning(lexicons, self.world, params)
        else:
            log_fit = jax.vmap(lambda lexicon: self.meaning(lexicon, self.world, params), -1, -1)(lexicons)
        alpha, _, cost = self.weights(params)
        epsilon = params["epsilon"] if self.guesses else None
        uniform = self.world.in_context.all() and len(set(self.world.object_prior)) == 1
        prior = None if uniform else rules.context_prior(self.world, context)
        tables = rsa(log_fit, cost, alpha, prior, self.depth, epsilon)
        return (*tables, speak(tables[0], along(cost, 0, log_fit), alpha)) if self.marginal else tables

    def as_tables(
        self, literal: Table, speaker: Table, listener: Table, s1: Table | None = None
    ) -> rules.Tables:
        logs = speaker, listener, literal if self.imagines_literal else listener
        return rules.Tables(literal, *logs, jnp.exp(logs[0]), jnp.exp(logs[1]), jnp.exp(logs[2]), s1)
