"""The No-U-Turn sampler, run afresh for every decision. Slow; for checking the other engines."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from numpyro.infer import MCMC, NUTS

from rsa_jax.inference.engine import Cost, ParamsOnly
from rsa_jax.inference.sampled import SampleBelief, Sampled

MOST_DIVERGENT = 0.05


@dataclass(frozen=True)
class NoUTurn(Sampled):
    is_checked = False

    @property
    def default_effort(self) -> int:
        return 4000

    @property
    def cost(self) -> Cost:
        return self.cost_with(work=1000 * self.theory.world.cells)

    def infer(self, precomputed: ParamsOnly, belief: SampleBelief) -> SampleBelief:
        memory = belief.memory
        key, own = jax.random.split(memory.key)
        kernel = NUTS(
            potential_fn=lambda latents: -self.log_posterior(precomputed.params, memory, latents),
            target_accept_prob=0.9,
        )
        chain = MCMC(kernel, num_warmup=500, num_samples=self.size, progress_bar=False)
        chain.run(own, init_params=memory.latents[:, -1], extra_fields=("diverging",))
        latents = chain.get_samples().T
        centred = latents - latents.mean(axis=1, keepdims=True)
        stickiness = ((centred[:, 1:] * centred[:, :-1]).sum(axis=1) / jnp.square(centred).sum(axis=1)).max()
        ess = self.size * (1 - stickiness) / (1 + stickiness)
        latents = jnp.where(chain.get_extra_fields()["diverging"].mean() > MOST_DIVERGENT, jnp.nan, latents)
        return self.with_samples(
            precomputed, belief, memory._replace(latents=latents, key=key, ess=jnp.minimum(memory.ess, ess))
        )
