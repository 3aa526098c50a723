"""A compiled `scan` over blocks for a chunk of runs, with a thread for each core."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from peers.game import dice_shape, play
from peers.model import F, Model, Numbers
from peers.plans import Job, Plan
from peers.tables import Recursion
from rsa_jax.game.compiling import cpu_options


@partial(jax.jit, static_argnums=(0, 1, 2), compiler_options=cpu_options())
def totals(
    recursion: Recursion, model: Model, plan: Plan, numbers: Numbers, starts: jax.Array, runs: jax.Array
) -> jax.Array:
    """The sums over the chunks of runs that begin at `starts`, for each chunk of settings in `numbers`."""

    def settings_chunk(numbers: Numbers) -> jax.Array:
        belief = plan.belief(jnp, model, numbers, recursion)

        def runs_chunk(start: jax.Array) -> jax.Array:
            dice = jax.random.uniform(jax.random.key(start), dice_shape(model, plan.runs), F)
            counted = (start + jnp.arange(plan.runs) < runs).astype(F)
            return play(jnp, jax.lax.scan, model, numbers, belief, dice, counted)

        return jax.lax.map(runs_chunk, starts).sum(axis=0)

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(settings_chunk, numbers)


def curves(recursion: Recursion, cores: int, plan: Plan, job: Job) -> np.ndarray:
    """Mean length and accuracy as [setting, measure, block of the run]. The last chunks are padded."""
    setting_chunks, run_chunks = -(-job.settings // plan.settings), -(-job.runs // plan.runs)
    setting_calls = min(cores, setting_chunks)
    run_calls = min(cores // setting_calls, run_chunks)
    settings = np.resize(
        np.arange(job.settings), (setting_calls, -(-setting_chunks // setting_calls), plan.settings)
    )
    starts = plan.runs * np.arange(-(-run_chunks // run_calls) * run_calls, dtype="i4").reshape(run_calls, -1)

    def call(index: tuple[int, ...]) -> np.ndarray:
        numbers = job.part(settings[index[0]], job.runs).numbers
        return np.asarray(totals(recursion, job.model, plan, numbers, starts[index[1]], job.runs), float)

    with ThreadPoolExecutor(cores) as threads:
        sums = np.array(list(threads.map(call, np.ndindex(setting_calls, run_calls))))
    sums = sums.reshape(setting_calls, run_calls, -1, *sums.shape[-2:]).sum(axis=1)
    return np.concatenate(sums)[: job.settings] / job.runs
