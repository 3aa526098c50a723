"""When each agent first met each of its partners, and where it keeps what it knows of them."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int

ByAgent = Int[Array, "episode agent"]


def acquaintance(
    pairs: Array, agents: int, revisits: bool, generation: ByAgent | None = None
) -> tuple[ByAgent, ByAgent]:
    """The partner's place in memory, and the episode when the two first met.

    With a `generation`, two agents are strangers again once either has been replaced.
    """
    episodes = jnp.broadcast_to(jnp.arange(len(pairs), dtype=jnp.int32)[:, None], (len(pairs), agents))
    if not revisits or len(pairs) == 1:
        return episodes, episodes
    nobody = jnp.full_like(episodes, -1)
    partners = nobody.at[episodes[:, :1, None], pairs].set(pairs[..., ::-1], mode="drop")
    # Sorted by partner, each agent's meetings with one partner lie together, the earliest first.
    in_order, when = jax.lax.sort_key_val(partners, episodes, dimension=0)
    everyone, is_new = jnp.arange(agents), in_order != jnp.roll(in_order, 1, axis=0)
    if generation is not None:
        # Generations only rise, so their sum changes when either does.
        both = generation[when, everyone] + generation[when, in_order]
        is_new |= both != jnp.roll(both, 1, axis=0)
    starts = jax.lax.cummax(jnp.where(is_new, episodes, 0))
    first_met = jnp.zeros_like(episodes).at[when, everyone].set(when[starts, everyone])
    known = jnp.cumsum((first_met == episodes) & (partners >= 0), axis=0, dtype=jnp.int32)
    return known[first_met, everyone] - 1, first_met
