"""Statistical power of the 2021 design against its number of networks, if people were like the agents."""

import numpy as np
from common import options, save
from scipy import stats

import rsa_jax
from rsa_jax.results.plots import COLOURS, panels

SIZES = [2, 3, 4, 6, 8, 12, 16, 24, 33]
STUDIES = 4000

args = options(__doc__, runs=2000)
result = rsa_jax.simulate("community", runs=args.runs)
effects = {
    name: result.runs.query(f"measure == '{name}'").groupby("run")["value"].mean()
    for name in ("reduction", "jump", "generalisation")
}
# An experimenter sees the post-test's descriptions, not their expected lengths.
described = result.trials.query("phase == 'post_test'").pivot_table(
    "length", "run", "condition", observed=True
)
effects["out-group minus in-group"] = described["out_group"] - described["in_group"]

rng = np.random.default_rng(0)
with panels(1, 1, "Power of a t-test over networks") as (figure, ((ax,),)):
    for colour, (name, values) in zip(COLOURS, effects.items(), strict=False):
        power = []
        for size in SIZES:
            studies = rng.choice(values, (STUDIES, size))
            power.append(
                np.mean(
                    studies.mean(axis=1)
                    > stats.t.ppf(0.975, size - 1) * studies.std(axis=1, ddof=1) / size**0.5
                )
            )
        ax.plot(SIZES, power, marker="o", color=colour, label=name)
        print(
            f"{name}: "
            + ", ".join(f"{chance:.2f} with {size}" for size, chance in zip(SIZES, power, strict=True))
        )
    ax.axhline(0.8, color="0.6", linestyle=":")
    ax.set(xlabel="networks", ylabel="power at p < 0.05")
    ax.legend()
save(figure, args.out, "power.png")
