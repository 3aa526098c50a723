"""Stochastic variational inference with a full-covariance Gaussian guide, warm-started at each trial."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
import optax
from jax import Array
from numpyro.infer import SVI, Trace_ELBO

from rsa_jax.inference.engine import Cost, ParamsOnly
from rsa_jax.inference.sampled import Latents, SampleBelief, Sampled
from rsa_jax.inference.sites import HANDLERS


@dataclass(frozen=True)
class Variational(Sampled):
    """A mean-field guide would cut the ties between levels, and so be too sure about strangers."""

    is_checked = False

    @property
    def default_effort(self) -> int:
        """Steps a trial."""
        return 1000

    @property
    def size(self) -> int:
        cells = math.prod(self.theory.world.shape)
        return 16_384 if cells <= 8 else 4096 if cells <= 32 else 2048

    @property
    def cost(self) -> Cost:
        return self.cost_with(work=(self.theory.world.cells + self.effort / 4) / 4)

    def initial_tuning(self, latents: Latents) -> dict[str, Array]:
        lower = jnp.zeros((len(latents), len(latents)))
        return {"loc": latents.mean(axis=1), "log_scale": jnp.log(latents.std(axis=1)), "lower": lower}

    def infer(self, precomputed: ParamsOnly, belief: SampleBelief) -> SampleBelief:
        memory = belief.memory
        key, fit_key, draw_key = jax.random.split(memory.key, 3)

        def model() -> None:
            latents = numpyro.sample(
                "latents", dist.Normal().expand([len(memory.latents)]).to_event().mask(False)
            )
            numpyro.factor("posterior", self.log_posterior(precomputed.params, memory, latents))

        def guide() -> None:
            values = {name: numpyro.param(name, value) for name, value in memory.tuning.items()}
            numpyro.sample("latents", _gaussian(values))

        optimiser = optax.adam(optax.cosine_decay_schedule(0.02, self.effort))
        svi = SVI(model, guide, optimiser, Trace_ELBO(num_particles=4))
        with HANDLERS:
            fit = svi.run(fit_key, self.effort, progress_bar=False)
        latents = _gaussian(fit.params).sample(draw_key, (self.size,)).T
        # A fit that diverged must not pass for a belief.
        latents = jnp.where(jnp.isfinite(fit.losses).all(), latents, jnp.nan)
        return self.with_samples(
            precomputed, belief, memory._replace(latents=latents, key=key, tuning=fit.params)
        )


def _gaussian(values: dict[str, Array]) -> dist.MultivariateNormal:
    size = len(values["loc"])
    # Scaled so that Adam's noise in the many off-diagonal terms adds little variance.
    lower = jnp.tril(values["lower"], -1) / size**0.25 + jnp.eye(size)
    return dist.MultivariateNormal(values["loc"], scale_tril=jnp.exp(values["log_scale"])[:, None] * lower)
