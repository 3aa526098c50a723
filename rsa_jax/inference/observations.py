"""Numbering all that an agent can observe, so that a history can be kept as counts."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from rsa_jax.model.meanings import Params
from rsa_jax.model.rules import Observation, PartnerLikelihood, Tables
from rsa_jax.model.theory import Theory


@dataclass(frozen=True)
class ObservationCodes:
    theory: Theory

    @property
    def shape(self) -> tuple[int, ...]:
        """Role, context, utterance, and the one object that matters or, if both may, target and response."""
        world, objects = self.theory.world, 1 if isinstance(self.theory.likelihood, PartnerLikelihood) else 2
        return 2, self.theory.count_tables, len(world.utterances), *[len(world.objects)] * objects

    def __len__(self) -> int:
        return math.prod(self.shape)

    def code(self, seen: Observation) -> Array:
        rule = self.theory.likelihood
        objects = [seen.target, seen.response]
        if isinstance(rule, PartnerLikelihood):
            objects = [rule.telling_object(seen)]
        place = seen.spoke.astype(int), seen.context, seen.utterance, *objects
        return jnp.ravel_multi_index(place, self.shape, mode="clip")

    def log_likelihoods(self, tables: Tables, params: Params) -> Float[Array, "observation lexicon"]:
        """Of every observation, given the tables of every context on a first axis."""

        def in_context(tables: Tables, context: Array) -> Array:
            def score(spoke: bool, utterance: Array, *objects: Array) -> Array:
                seen = Observation(
                    jnp.array(spoke), context, objects[0], utterance, objects[-1], jnp.array(1.0)
                )
                return self.theory.score(tables, seen, params)

            choices = np.indices(self.shape[2:]).reshape(len(self.shape) - 2, -1)
            return jnp.stack([jax.vmap(partial(score, spoke))(*choices) for spoke in (False, True)])

        return jax.vmap(in_context, out_axes=1)(tables, jnp.arange(self.shape[1])).reshape(len(self), -1)
