"""Rings, sparse random graphs and mixing, with reasoning and with reinforcement agents.

Among people, Centola and Baronchelli (2015) found one convention under mixing, and competing local
ones on a ring or a sparse random graph.
"""

from common import claim, options, rows, save, shown

import rsa_jax
from rsa_jax.results.plots import COLOURS, draw_curve, panels

args = options(__doc__, runs=8)
game = rsa_jax.load(
    "community", bias=0, max_length=1, blocks=2, episodes=30, post_test=False, measures=["conventions"]
)
kinds = {
    "RSA": game,
    "reinforcement": rsa_jax.load(game, agent="reinforcement", learning_rate=10, discount=0.9),
}
grid = {"agents": [24, 48, 96], "topology": ["ring", "random-regular", "mixing"]}

with panels(2, 3, "Local pacts and global conventions", sharey=True) as (figure, axes):
    for row, (kind, experiment) in zip(axes, kinds.items(), strict=True):
        shares = rows(rsa_jax.sweep(experiment, grid, runs=args.runs), "commonest_share")
        for ax, (agents, sized) in zip(row, shares.groupby("agents"), strict=True):
            for colour, (topology, own) in zip(COLOURS, sized.groupby("topology", sort=False), strict=False):
                draw_curve(ax, own, color=colour, label=topology, marker="")
                print(f"{kind}, {agents} agents, {topology}: last commonest share {shown(own.tail(1))}")
            ax.set(title=f"{kind}, {agents} agents", ylabel="share of commonest convention")
    axes[0, 0].legend()
save(figure, args.out, "networks.png")
ring = rsa_jax.simulate(rsa_jax.load(game, agents=24, topology="ring"), runs=args.runs)
save(ring.plot_network(), args.out, "ring.png")

for kind, experiment in kinds.items():
    apart = rsa_jax.load(
        experiment,
        agents=16,
        communities=2,
        topology="communities",
        contact=0,
        episodes=10,
        measures=["alignment"],
    )
    result = rsa_jax.simulate(apart, runs=16 * args.runs)
    within, across = (
        rows(result, f"alignment_{where}_communities").tail(1) for where in ("within", "across")
    )
    by_chance = abs(across["mean"].item() - 1 / 4) < 3 * across["se"].item()
    claim(
        f"{kind} groups that never meet agree by chance (0.25)",
        by_chance,
        f"{shown(across)}; within {shown(within)}",
    )
