"""Figure 3 and the model's claims in Hawkins, Liu, Goldberg & Griffiths (2021), and other poolings."""

import numpy as np
import pandas as pd
from common import above_zero, claim, options, rows, save, shown

import rsa_jax
from rsa_jax.corpora import overlap
from rsa_jax.results.plots import COLOURS, draw_curve, draw_post_test, panels
from rsa_jax.results.summary import summarize

#: Means of the authors' published output: length in each block, then in-group and out-group length.
PUBLISHED = {
    "community": [
        1.956,
        1.762,
        1.317,
        1.04,
        1.81,
        1.385,
        1.048,
        1.008,
        1.528,
        1.266,
        1.028,
        1.0,
        1.31,
        1.663,
    ],
    "community-free": [
        1.975,
        1.808,
        1.217,
        1.075,
        1.933,
        1.608,
        1.133,
        1.017,
        1.867,
        1.633,
        1.133,
        1.017,
        1.584,
        1.587,
    ],
}
#: Population, community and partner sd.
MODELS = {
    "community": (1, 1, 1),
    "community-free": (1, 0, 1),
    "no pooling": (0, 0, 1),
    "complete pooling": (1, 0, 0),
}

args = options(__doc__, runs=1000)


def simulate(sds: np.ndarray) -> rsa_jax.Result:
    changes = dict(zip(("population_sd", "community_sd", "partner_sd"), sds, strict=True))
    return rsa_jax.simulate(rsa_jax.load("community", **changes), runs=args.runs)


results = {name: simulate(np.array(sds)) for name, sds in MODELS.items()}
equal = {name: simulate(np.sqrt(3 * np.array(sds) / sum(sds))) for name, sds in MODELS.items()}

overlaps = summarize(overlap(results["community"].trials), ["condition", "episode"], {"overlap": "overlap"})
with panels(1, 3, "Hawkins, Liu, Goldberg & Griffiths (2021), Figure 3") as (
    figure,
    ((left, middle, right),),
):
    for colour, (name, means) in zip(COLOURS, PUBLISHED.items(), strict=False):
        ours = results[name].summary
        theirs = ours[ours["measure"].str.endswith("length")].assign(mean=means, se=0.0)
        for table, style in (
            (ours, {"label": name}),
            (theirs, {"label": f"{name}, published", "linestyle": ":", "marker": "x"}),
        ):
            draw_curve(left, table[table["measure"] == "length"], color=colour, **style)
            draw_post_test(middle, table, color=colour, **style)
    for colour, (audience, own) in zip(
        COLOURS[2:], overlaps.groupby("condition", observed=True), strict=False
    ):
        draw_curve(right, own.assign(block=1), color=colour, label=f"for the {audience.replace('_', '-')}")
    left.set(title="A. Generalisation", ylabel="words per utterance")
    middle.set(title="B. Post-test", ylim=(1, 2.2))
    right.set(
        title="C. Overlap with earlier partners", xlabel="partner", ylabel="share with a word in common"
    )
    middle.legend(loc="upper left")
    right.legend()
save(figure, args.out, "2021-figure-3.png")

with panels(2, 3, "Pooling", sharey="col") as (figure, axes):
    for (length, accuracy, after), title, group in zip(
        axes, ("every sd 0 or 1", "total variance 3"), (results, equal), strict=True
    ):
        for colour, (name, result) in zip(COLOURS, group.items(), strict=False):
            draw_curve(length, rows(result, "length"), color=colour)
            draw_curve(accuracy, rows(result, "accuracy"), color=colour)
            draw_post_test(after, result.summary, color=colour, label=name)
        length.set(title=title, ylabel="words per utterance")
        accuracy.set(ylabel="accuracy")
    figure.legend(*axes[0, 2].get_legend_handles_labels(), loc="outside lower center", ncols=4)
save(figure, args.out, "2021-pooling.png")

community, free = results["community"], results["community-free"]
for text, measure in {
    "length falls within each episode": "reduction",
    "it jumps back for a new partner": "jump",
    "it starts lower with each new partner": "generalisation",
    "out-group length exceeds in-group length under community": "out_minus_in",
}.items():
    found = rows(community, measure)
    claim(
        text,
        above_zero(found) and (measure != "generalisation" or found["mean"].is_monotonic_increasing),
        shown(found),
    )
gap = rows(free, "out_minus_in")
claim("the two are equal under community-free", abs(gap["mean"].item()) < 0.01, shown(gap))
naive = pd.concat([rows(community, f"{audience}_group_accuracy") for audience in ("in", "out")])
print(f"Experiment 2, a naive listener's accuracy on in-group and out-group descriptions: {shown(naive)}")
