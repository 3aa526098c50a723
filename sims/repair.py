"""Do a model's requests for more fall over the rounds as listeners' messages do?

The people are those of Hawkins, Frank & Goodman (2017), Figure 2, whose own model had no listener messages.
"""

import numpy as np
from common import options, rows, save, shown

import rsa_jax
from rsa_jax.results.plots import COLOURS, draw_curve, panels

#: Matchers' messages in each round of 12 tangrams, as people_2017.py counts them in the authors' 67 games.
PEOPLE = np.array([18.70, 11.36, 8.63, 5.10, 4.04, 4.07]) / 12

args = options(__doc__, runs=32)
# A blind guess among 12 objects has 3.6 bits.
experiment = rsa_jax.load("tangrams", repair_above=2.0)
result = rsa_jax.sweep(experiment, {"repair_above": [1.0, 2.0, 3.0]}, runs=args.runs)

with panels(1, 2, "Listeners' messages") as (figure, ((counts, shares),)):
    blocks = np.arange(1, len(PEOPLE) + 1)
    counts.plot(blocks, PEOPLE, "o-", color="black", label="people")
    shares.plot(blocks, PEOPLE / PEOPLE[0], "o-", color="black")
    print(f"people: {', '.join(f'{each:.3f}' for each in PEOPLE)}")
    for colour, (bits, own) in zip(
        COLOURS, rows(result, "listener_messages").groupby("repair_above"), strict=False
    ):
        first = own["mean"].iloc[0]
        draw_curve(counts, own, color=colour, label=f"asks above {bits:g} bits")
        if first:
            draw_curve(shares, own.assign(mean=own["mean"] / first, se=own["se"] / first), color=colour)
        print(f"asks above {bits:g} bits: {shown(own)}")
    counts.set(ylabel="messages for each object")
    shares.set(ylabel="share of the first block's")
    counts.legend()
save(figure, args.out, "repair.png")
