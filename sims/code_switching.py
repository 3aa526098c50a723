"""Two communities form conventions apart, then mix, with membership shown or left to be guessed."""

from common import options, rows, save, shown

import rsa_jax
from rsa_jax.results.plots import COLOURS, draw_curve, panels

args = options(__doc__, runs=128)
models = {
    "membership shown": {},
    "membership guessed": {"unknown_from": 7},
    "no community level": {"population_sd": 2**0.5, "community_sd": 0},
}
results = {
    name: rsa_jax.simulate(rsa_jax.load("code-switching", **keys), runs=args.runs)
    for name, keys in models.items()
}

with panels(1, 3, "Code-switching") as (figure, ((within, across, guesses),)):
    for colour, (name, result) in zip(COLOURS, results.items(), strict=False):
        # The first block shows what a speaker expects of this partner before hearing from it today.
        own, theirs = (
            rows(result, each).query("block == 1")
            for each in ("own_convention_within", "their_convention_across")
        )
        draw_curve(within, own, color=colour, label=name)
        draw_curve(across, theirs, color=colour)
        print(
            f"{name}: in the last episode's first block, "
            f"own convention within {shown(own.tail(1))}, theirs across {shown(theirs.tail(1))}"
        )
    guessed = rows(results["membership guessed"], "membership").query("episode == 7").assign(episode=1)
    draw_curve(guesses, guessed, color=COLOURS[1])
    print(
        f"chance given to a partner's true community, by block of the first mixed episode: {shown(guessed)}"
    )
    within.set(title="With its own community", ylabel="uses its own convention", ylim=(0, 1))
    across.set(title="With the other community", ylabel="uses the other's convention", ylim=(0, 1))
    guesses.set(title="First mixed episode", ylabel="chance of the true community")
    within.legend()
save(figure, args.out, "code-switching.png")
