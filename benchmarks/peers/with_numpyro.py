"""The Gaussian hierarchy as a NumPyro user would play it: a loop over trials that refits each agent by SVI.

The guide is mean-field, as the authors' was. It is warm-started, and compiled once over a padded history.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, init_to_mean
from numpyro.infer.autoguide import AutoNormal

from peers.model import Array, F
from peers.plans import Job


class Learner:
    """Evidence is `counts`: [spoke, partner, utterance, response or target]."""

    def __init__(self, job: Job, steps: int, draws: int) -> None:
        """`steps` follow each trial, and each expectation is over `draws` from the guide."""
        self.model, self.steps, self.draws = job.model, steps, draws
        self.alpha = job.numbers["alpha"].item()
        self.cost = job.numbers["cost_weight"].item() * job.model.lengths[:, None]
        self.shape = 2, len(job.model.pairings), len(job.model.utterances), job.model.objects
        self.guide = AutoNormal(self.generative, init_loc_fn=init_to_mean, init_scale=1.0)
        self.svi = SVI(self.generative, self.guide, numpyro.optim.Adam(0.01), Trace_ELBO())
        self.start = self.svi.init(jax.random.key(0), np.zeros(self.shape, F))
        self.refit, self.choices = jax.jit(self._refit), jax.jit(self._choices)

    def lexicons(self, deviations: dict[str, Array]) -> Array:
        model = self.model
        mean = np.where(model.leaning, model.bias, -model.bias)
        return mean + sum(getattr(model, f"{level}_sd") * each for level, each in deviations.items())

    def tables(self, lexicons: Array) -> tuple[Array, Array]:
        """log S1 and log L1, with utterance and object last."""
        words = jax.nn.log_sigmoid(lexicons)
        first, second = np.array(self.model.utterances[self.model.words :]).T
        both = words[..., first, :] + words[..., second, :]
        literal = jax.nn.log_softmax(jnp.concatenate([lexicons, both - jnp.log(-jnp.expm1(both))], axis=-2))
        speaker = jax.nn.log_softmax(self.alpha * literal - self.cost, axis=-2)
        return speaker, jax.nn.log_softmax(speaker)

    def generative(self, counts: Array) -> None:
        shapes = {"population": 1, "community": 1, "partner": self.shape[1]}
        deviations = {
            level: numpyro.sample(level, dist.Normal().expand((count, *self.model.leaning.shape)).to_event())
            for level, count in shapes.items()
            if getattr(self.model, f"{level}_sd")
        }
        speaker, listener = self.tables(self.lexicons(deviations))
        numpyro.factor("evidence", (counts[0] * speaker + counts[1] * listener).sum())

    def _refit(self, state: Any, counts: Array) -> Any:
        return jax.lax.fori_loop(0, self.steps, lambda _, state: self.svi.update(state, counts)[0], state)

    def _choices(self, state: Any, partner: Array) -> tuple[Array, Array]:
        """The agent's chances as a speaker and as a listener, each [utterance, object]."""
        params = self.svi.get_params(state)
        draws = self.guide.sample_posterior(state.rng_key, params, sample_shape=(self.draws,))
        listener = self.tables(self.lexicons(draws)[:, partner])[1]
        return jax.nn.softmax(self.alpha * listener.mean(0) - self.cost, axis=0), jnp.exp(listener).mean(0)

    def play(self, seed: int) -> np.ndarray:
        """One run's length and accuracy in each block."""
        model, generator = self.model, np.random.default_rng(seed)
        keys = jax.random.split(jax.random.key(seed), model.agents)
        states = [self.start._replace(rng_key=key) for key in keys]
        counts = np.zeros((model.agents, *self.shape), F)
        totals = np.zeros((2, len(model.pairings), model.blocks))

        def choose(chances: Array) -> int:
            return int(generator.choice(len(chances), p=chances / chances.sum()))

        for episode, pair, block in np.ndindex(len(model.pairings), model.agents // 2, model.blocks):
            order = -1 if model.swap_roles == "block" and block % 2 else 1
            speaker, listener = model.pairings[episode][pair][::order]
            shuffled = model.targets == "shuffled"
            for target in generator.permutation(model.objects) if shuffled else range(model.objects):
                said = choose(np.array(self.choices(states[speaker], episode)[0], float)[:, target])
                response = choose(np.array(self.choices(states[listener], episode)[1], float)[said])
                totals[:, episode, block] += model.lengths[said], response == target
                counts[speaker, 1, episode, said, response] += 1
                counts[listener, 0, episode, said, target] += 1
                for agent in speaker, listener:
                    states[agent] = self.refit(states[agent], counts[agent].copy())
        return totals.reshape(2, -1) / (model.objects * model.agents / 2)

    def curves(self, cores: int, runs: int) -> np.ndarray:
        """Mean length and accuracy as [measure, block of the run], with a thread for each core."""
        with ThreadPoolExecutor(cores) as threads:
            return np.mean(list(threads.map(self.play, range(runs))), axis=0)
