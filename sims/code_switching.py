"""Does a newcomer switch between two communities' codes, and how much contact do those codes survive?"""

from common import claim, options, rows, save, shown

import rsa_jax
from rsa_jax.results.plots import COLOURS, draw_curve, draw_switching, panels

args = options(__doc__, runs=256)
newcomer = rsa_jax.load("newcomer", runs=args.runs)
models = {
    "membership shown": newcomer,
    # The last two partners' communities are hidden. This takes a far slower engine.
    "membership guessed": rsa_jax.load(newcomer, unknown_from=16, tolerance=0.1),
    "no community level": rsa_jax.load(newcomer, community_sd=0),
}
results = {name: rsa_jax.simulate(experiment) for name, experiment in models.items()}

# The same guesses, where the two strangers speak first.
design = [row.model_dump(exclude_none=True) for row in newcomer.design]
for row in design[-2:]:
    row["speaker"], row["listener"] = row["listener"], row["speaker"]
guessed = {
    "the newcomer speaks first": results["membership guessed"],
    "the stranger speaks first": rsa_jax.simulate(rsa_jax.load(models["membership guessed"], design=design)),
}

# The same communities without the newcomer. From episode 10, a share of their pairs spans the two.
in_contact = rsa_jax.load(
    newcomer,
    design=None,
    topology="communities",
    agents=8,
    communities=2,
    contact_from=10,
    episodes=24,
    measures=["alignment"],
    tolerance=0.1,
)
contact = rsa_jax.sweep(in_contact, {"contact": [0, 0.1, 0.25, 0.5]})

with panels(2, 3, "Code-switching") as (figure, (first_words, (guesses, within, across))):
    for ax, (name, result) in zip(first_words, results.items(), strict=True):
        draw_switching(ax, result.summary)
        ax.set_title(name)
        print(f"{name}: switching with each stranger {shown(rows(result, 'switching'))}")
    for name, holds in (
        ("membership shown", lambda mean: mean > 0.5),
        ("no community level", lambda mean: mean < 0.1),
    ):
        mean = rows(results[name], "switching")["mean"].mean()
        claim(
            f"{name}, switching is {'above 0.5' if 'shown' in name else 'below 0.1'}",
            holds(mean),
            f"{mean:.2f}",
        )

    for colour, (name, result) in zip(COLOURS, guessed.items(), strict=False):
        trials = result.trials.query("episode >= 16")
        of_a = trials["speaker_thinks_a"].where(trials["speaker"] == "newcomer", trials["listener_thinks_a"])
        # The first stranger is of community a, and the second of b.
        by_run = (
            of_a.where(trials["episode"] == 16, 1 - of_a).groupby([trials["trial"], trials["run"]]).mean()
        )
        by_trial = by_run.groupby("trial").agg(mean="mean", se="sem")
        draw_curve(guesses, by_trial.assign(episode=1, block=by_trial.index), color=colour, label=name)
        print(f"its chance of a stranger's true community, by trial, where {name}: {shown(by_trial)}")
    guesses.set(title="Guessing a community", xlabel="trial", ylabel="chance of the true one", ylim=(0.4, 1))
    guesses.legend()

    for ax, where in ((within, "within"), (across, "across")):
        alignment = rows(contact, f"alignment_{where}_communities")
        for colour, (share, own) in zip(COLOURS, alignment.groupby("contact"), strict=False):
            draw_curve(ax, own, color=colour, label=f"contact {share:g}", marker="")
            print(f"contact {share:g}: last alignment {where} communities {shown(own.tail(1))}")
        ax.axvline(9.5, color="0.7", linestyle=":")
        ax.set(title=f"Agreement {where} communities", ylabel="alignment", ylim=(0, 1))
    within.legend()
save(figure, args.out, "code-switching.png")
