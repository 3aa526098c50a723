"""How long does a convention outlive its founders?

A population settles, and from then on each agent may be replaced before every episode.
"""

import numpy as np
from common import options, rows, save
from populations import AGENTS, SETTLING, share_of_first_convention

import rsa_jax
from rsa_jax.measures.games import FinishedGames
from rsa_jax.results.plots import COLOURS, draw_curve, panels

args = options(__doc__, runs=100)
EPISODES, RATE = SETTLING + 200, "changes.renewal.turnover"


def survival(games: FinishedGames) -> dict[str, np.ndarray]:
    """The share of speech that keeps the founders' convention, and the share of founders who are left."""
    assert games.generation is not None
    share = share_of_first_convention(games)
    kept = np.where(share[:, [SETTLING - 1]] > 0.5, share, 1 - share)
    return {"kept": kept, "founders": (games.generation == 0).mean(axis=-1)}


renewal = {"renewal": {"episode": SETTLING + 1, "turnover": 0.1}}
with panels(1, 2, "The founders' convention (solid) and the founders (dotted)", sharey=True) as (
    figure,
    axes,
):
    for ax, (name, experiment) in zip(axes.flat, AGENTS.items(), strict=True):
        renewed = rsa_jax.load(experiment, episodes=EPISODES, changes=renewal, measures=[survival])
        result = rsa_jax.sweep(renewed, {RATE: [0.05, 0.2, 0.5]}, runs=args.runs)
        for colour, (rate, kept) in zip(COLOURS, rows(result, "kept").groupby(RATE), strict=False):
            founders = rows(result, "founders").loc[lambda table: table[RATE] == rate]  # noqa: B023
            draw_curve(ax, kept, color=colour, label=f"turnover {rate}")
            draw_curve(ax, founders, color=colour, linestyle=":")
            later = kept[kept["episode"] > SETTLING]
            # Halfway from where it had settled to chance.
            faded = later[later["mean"] < (kept["mean"].iloc[SETTLING - 1] + 0.5) / 2]["episode"] - SETTLING
            gone = founders[founders["mean"] < 0.5]["episode"].min() - SETTLING
            life = faded.min() if len(faded) else f"over {EPISODES - SETTLING}"
            print(f"{name}, turnover {rate}: half-life of founders {gone}, of their convention {life}")
        ax.axhline(0.5, color="0.7", linewidth=0.8)
        ax.set(title=f"{name} agents", ylabel="share")
    axes[0, 0].legend(loc="lower right")
save(figure, args.out, "founders.png")
