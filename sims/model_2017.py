"""Figure 4 and the model's claims in Hawkins, Frank & Goodman (2017)."""

import numpy as np
from common import above_zero, claim, options, rows, save, shown

import rsa_jax
from rsa_jax.results.plots import COLOURS, draw_curve, panels
from rsa_jax.results.summary import summarize

args = options(__doc__, runs=20_000)
binned = {name: rsa_jax.simulate(name, runs=args.runs) for name in ("arbitrariness", "reduction")}
continuous = {
    name: rsa_jax.simulate(rsa_jax.load(name, prior="beta"), runs=args.runs // 4) for name in binned
}

# The first observation is what was said and what was then chosen.
trials = binned["arbitrariness"].trials
first = trials[trials["block"] == 1].set_index("run")
trials = trials.assign(
    first=trials["run"].map(first["utterance"].astype(str) + ", " + first["response"].astype(str)),
    first_correct=trials["run"].map(first["correct"]),
    uses_w1=trials["utterance"] == "w1",
)
for_o1 = trials[trials["target"] == "o1"]
opening = summarize(for_o1[for_o1["block"] == 1], measures={"w1": "uses_w1"})
later = summarize(for_o1[for_o1["block"] > 1], ["first", "episode", "block"], {"w1": "uses_w1"})

with panels(1, 3, "Hawkins, Frank & Goodman (2017), Figure 4") as (figure, ((left, middle, right),)):
    for colour, (observed, own) in zip(COLOURS, later.groupby("first"), strict=False):
        style = {"color": colour, "linestyle": "-" if "w1" in observed else "--"}
        left.plot([1, 2], [opening["mean"].item(), own["mean"].iloc[0]], **style)
        draw_curve(left, own, label=f"first {observed}", **style)
    left.set(title="A. Arbitrariness and stability", ylabel="chance of w1 for o1")
    for colour, label, results in zip(
        COLOURS, ("binned fits", "continuous Beta"), (binned, continuous), strict=False
    ):
        draw_curve(middle, rows(results["arbitrariness"], "accuracy"), color=colour, label=label)
        draw_curve(right, rows(results["reduction"], "length"), color=colour)
    middle.set(title="B. Accuracy", ylabel="accuracy")
    right.set(title="C. Reduction", ylabel="words per utterance")
    left.legend()
    middle.legend()
save(figure, args.out, "2017-figure-4.png")

claim(
    "the first choice is at chance",
    not above_zero(opening.assign(mean=abs(opening["mean"] - 0.5))),
    shown(opening),
)
last = later[later["block"] == 6].set_index("first")["mean"]
claim(
    "it persists",
    last["w1, o1"] > 0.75 > 0.25 > last["w2, o1"],
    f"w1 for o1 in block 6: {last['w1, o1']:.3f} after (w1, o1), {last['w2, o1']:.3f} after (w2, o1)",
)
accuracy = rows(binned["arbitrariness"], "accuracy").iloc[[0, -1]]
claim("accuracy rises", accuracy["mean"].diff().iloc[1] > 0.1, shown(accuracy))
biases = rows(rsa_jax.sweep("reduction", {"bias": [0.025, 0.05, 0.075, 0.1]}, runs=args.runs), "reduction")
claim("length falls at biases 0.025, 0.05, 0.075 and 0.1", above_zero(biases), shown(biases))
heard = rsa_jax.predict("arbitrariness", [{"role": "listener", "utterance": "w1", "response": "o1"}])
unheard = heard.listener.loc["w2", "o2"]
claim("hearing w1 for o1 moves the unheard w2 to o2", unheard > 0.6, f"from 0.500 to {unheard:.3f}")
founded = summarize(trials[trials["block"] == 6], ["first_correct"], {"accuracy": "correct"})
claim(
    "a failed reference founds a convention too",
    founded["mean"].min() > 0.75,
    f"last accuracy after a failure, a success: {shown(founded)}",
)


def gap(name: str, measure: str) -> float:
    return np.abs(rows(continuous[name], measure)["mean"] - rows(binned[name], measure)["mean"]).max()


plotted = gap("arbitrariness", "accuracy"), gap("reduction", "length")
claim(
    "continuous Beta fits give similar curves (about 0.05)",
    round(max(plotted), 2) <= 0.05,
    "panel B within {:.3f}, C within {:.3f}".format(*plotted),
)
print(f"reduction's accuracy, not in the paper, differs by up to {gap('reduction', 'accuracy'):.3f}")
