"""Where length falls, over alpha, cost and bias (2017, footnote 6), and where the out-group effect arises."""

from common import options, rows, save

import rsa_jax
from rsa_jax.results.plots import draw_heat_map, panels

args = options(__doc__, runs=256)
maps = {
    "reduction": (
        "reduction",
        8,
        {"bias": [0, 0.025, 0.05, 0.1], "alpha": "1:20:20", "cost_weight": "0:3:13"},
    ),
    "out_minus_in": (
        "community",
        1,
        {"partner_sd": [0.75, 1, 1.25], "population_sd": [0, 0.5, 1], "community_sd": [0, 0.5, 1]},
    ),
}
for measure, (preset, more, grid) in maps.items():
    found = rows(rsa_jax.sweep(preset, grid, runs=more * args.runs), measure)
    facet, x, y = grid
    reach = found["mean"].abs().max()
    with panels(1, found[facet].nunique(), f"The measure {measure} in the preset {preset}") as (
        figure,
        (axes,),
    ):
        for ax, (value, own) in zip(axes, found.groupby(facet), strict=True):
            draw_heat_map(ax, own, x, y, "words", cmap="RdBu_r", vmin=-reach, vmax=reach)
            ax.set_title(f"{facet} = {value:g}")
    save(figure, args.out, f"where-{measure}.png")
    print(f"{measure} is 3 se above 0 in this share of settings:")
    print((found["mean"] > 3 * found["se"] + 0.005).groupby(found[facet]).mean().round(2).to_string())
