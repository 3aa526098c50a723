"""What share of committed agents tips a settled convention?

Among people it was near a quarter (Centola, Becker, Brackbill & Baronchelli 2018). Here a population
settles, and then agents join it who always say the opposite.
"""

import numpy as np
from common import options, rows, save
from populations import AGENTS, SETTLING, share_of_first_convention

import rsa_jax
from rsa_jax.measures.games import FinishedGames
from rsa_jax.results.plots import COLOURS, panels

args = options(__doc__, runs=200)
SHARE = "kinds.committed.share"
revolt = {
    "kinds": {"committed": {"share": 0, "says": ["w1", "w2"]}},
    "changes": {"revolt": {"episode": SETTLING + 1, "join": "committed"}},
    "episodes": SETTLING + 100,
}


def tipped(games: FinishedGames) -> np.ndarray:
    """Whether most of the others end up talking as the committed do, in runs that had settled otherwise."""
    assert games.generation is not None
    is_founder = games.generation[0, 0].take(games.speaker, mode="clip") == 0
    share = share_of_first_convention(games, is_founder)
    return np.where(share[:, SETTLING - 1] < 0.2, share[:, -1] > 0.5, np.nan)


with panels(1, 2, "Committed minorities", sharey=True) as (figure, axes):
    for ax, (name, experiment) in zip(axes.flat, AGENTS.items(), strict=True):
        grid = {"discount": [0.8, 0.9, 0.95], SHARE: [count / 32 for count in range(1, 15)]}
        result = rsa_jax.sweep(rsa_jax.load(experiment, **revolt, measures=[tipped]), grid, runs=args.runs)
        for colour, (discount, own) in zip(COLOURS, rows(result, "tipped").groupby("discount"), strict=False):
            ax.plot(own[SHARE], own["mean"], "o-", color=colour, markersize=4, label=f"discount {discount}")
            enough = own[own["mean"] >= 0.5]
            found = f"{enough[SHARE].min():.2f}" if len(enough) else f"more than {own[SHARE].max():.2f}"
            print(f"{name}, discount {discount}: half the runs tip at {found} (n ≥ {own['n'].min()})")
        ax.axvline(0.25, color="black", linestyle=":", label="people")
        ax.set(
            title=f"{name} agents", xlabel="share of committed agents", ylabel="runs tipped in 100 episodes"
        )
    axes[0, 0].legend()
save(figure, args.out, "committed.png")
