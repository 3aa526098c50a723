"""The behavioural results of Hawkins, Liu, Goldberg and Griffiths (2021), drawn beside the model's.

    python sims/people_2021.py FOLDER [--out DIR] [--runs N]

FOLDER holds the authors' files; docs/corpora.md lists them and says where they are published.
"Script" marks a choice that the authors' analysis script makes and their text does not state.
Expected values come from a separate reanalysis of the same files in Python. Lengths are the
authors' word counts, for which "it's" is two words.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import statsmodels.formula.api as smf
from common import data_options, errors_in_one_line
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpyro.infer import MCMC, NUTS
from replication import Replication
from scipy.stats import norm

import rsa_jax
from rsa_jax import corpora
from rsa_jax.errors import ComputeError
from rsa_jax.results.plots import COLOURS, draw_curve
from rsa_jax.results.summary import summarize
from rsa_jax.tabular import parse_numbers, read_table, require_columns

AUDIENCES = {"ownGroup": "in_group", "otherGroup": "out_group"}
STYLES: dict[str, dict[str, Any]] = {
    "in_group": {"label": "In-group", "color": COLOURS[0]},
    "out_group": {"label": "Out-group", "color": COLOURS[1]},
}
DESCRIPTIONS_PER_NETWORK = 32


def read(path: Path, *columns: str) -> pd.DataFrame:
    table = read_table(path, expected=columns)
    require_columns(table, columns)
    return table


def linear(formula: str, data: pd.DataFrame, by: Sequence[str], slopes: Sequence[str] = ()) -> pd.DataFrame:
    """REML estimates, with crossed random intercepts `by` each column and `slopes` by the first."""
    components = {group: f"0 + C({group})" for group in by} | {x: f"0 + C({by[0]}):{x}" for x in slopes}
    data = data.astype(dict.fromkeys(by, object))
    model = smf.mixedlm(formula, data, groups=np.zeros(len(data)), re_formula="0", vc_formula=components)
    with warnings.catch_warnings():
        # statsmodels says this of any variance below 0.01, as the tangrams' is.
        warnings.filterwarnings("ignore", "The MLE may be on the boundary")
        fit = model.fit(method="bfgs")
    if not fit.converged:
        raise ComputeError(f"the mixed model {formula} did not converge")
    return pd.DataFrame({"b": fit.fe_params, "se": fit.bse_fe})


def logistic(formula: str, data: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Posterior means and sds under wide priors, with crossed random intercepts `by` each column."""
    design = smf.ols(formula, data)
    levels = {group: pd.factorize(data[group])[0] for group in by}

    def model() -> None:
        logits = design.exog @ numpyro.sample("b", dist.Normal(0, 10).expand([design.exog.shape[1]]))
        for group, level in levels.items():
            scale = numpyro.sample(f"{group}_sd", dist.HalfNormal(2))
            logits += scale * numpyro.sample(group, dist.Normal().expand([level.max() + 1]))[level]
        numpyro.sample("outcome", dist.Bernoulli(logits=logits), obs=design.endog)

    sampler = MCMC(NUTS(model), num_warmup=500, num_samples=2000, progress_bar=False)
    sampler.run(jax.random.key(0))
    draws = pd.DataFrame(np.asarray(sampler.get_samples()["b"], float), columns=design.exog_names)
    return pd.DataFrame({"b": draws.mean(), "se": draws.std()})


def check_game(table: Replication, folder: Path) -> pd.DataFrame:
    # Script: all 37 games, not only the 33 that finished.
    trials = corpora.read_corpus(folder / "cleaned_messages.csv", keep=["total_num_words"]).trials
    trials["length"] = parse_numbers(trials, "total_num_words")
    data = trials.assign(
        y=np.log(trials["length"]), repetition=trials["block"] - 1, partner=trials["episode"] - 1
    )

    fit = linear("y ~ repetition", data, ["speaker", "target"])
    table.check("Log length: repetition", -0.25, fit.b["repetition"], -0.255, 0.02)

    data["start"] = (data["block"] == 1).astype(int)
    data["jump"] = np.where(data["episode"] - data["start"] == 1, -1, 1)
    swaps = data.query("(block == 4 and episode < 3) or (block == 1 and episode > 1)")
    fit = linear("y ~ start + jump", swaps, ["run", "target"])
    table.check("Log length: new partner", 0.5, fit.b["start"], 0.584, 0.02)

    first_blocks = data.query("block == 1")
    fit = linear("y ~ partner", first_blocks, ["speaker", "target"])
    table.check("Log length: generalisation across partners", -0.16, fit.b["partner"], -0.162, 0.02)
    words = first_blocks.groupby("episode")["length"].mean()
    for episode, paper, expected in [(1, 9.4, 9.45), (2, 8.3, 8.27), (3, 7.3, 7.34)]:
        table.check(f"First-block words, partner {episode}", paper, words[episode], expected, 0.06)
    return trials


def check_post_test(table: Replication, folder: Path) -> pd.DataFrame:
    names = {"gameId": "run", "playerId": "speaker", "tangram": "target"}
    rows = read(folder / "cleaned_post_test.csv", *names, "ownGroup", "blockOrder", "utt_length_words")
    rows = rows.rename(columns=names).assign(
        length=parse_numbers(rows, "utt_length_words"),
        condition=rows["ownGroup"].map(AUDIENCES),
        own=(rows["ownGroup"] == "ownGroup").astype(int),
        second=(rows["blockOrder"] == "second").astype(int),
    )
    complete = rows[rows.groupby("run")["run"].transform("size") == DESCRIPTIONS_PER_NETWORK]
    table.check("Networks", 33, complete["run"].nunique(), 33)
    table.check("People", 132, complete["speaker"].nunique(), 132)
    table.check("Post-test descriptions", 1056, len(complete), 1056)

    # Script: the first post-test block only, of all 138 players.
    words = rows.query("second == 0").groupby("condition")["length"].mean()
    table.check("Out-group words", 8.9, words["out_group"], 8.92, 0.02)
    table.check("In-group words", 8.0, words["in_group"], 8.00, 0.02)
    words = complete.groupby("condition")["length"].mean()
    table.check("Out-group words, both blocks of 33 networks", "", words["out_group"], 8.23, 0.02)
    table.check("In-group words, both blocks of 33 networks", "", words["in_group"], 7.69, 0.02)

    fit = linear("np.log(length) ~ own + second", complete, ["speaker", "run", "target"], ["own", "second"])
    table.check("Log length: in-group audience", "", fit.b["own"], -0.109, 0.02)
    table.show("    its |t|", 3.24, abs(fit.b["own"] / fit.se["own"]))
    table.check("Log length: second post-test block", -0.14, fit.b["second"], -0.135, 0.02)
    return complete


def check_overlap(table: Replication, folder: Path) -> pd.DataFrame:
    # The authors' own flags, which compare content lemmas.
    flags = {"non_empty_own": "in_group", "non_empty_other": "out_group"}
    names = {"gameId": "run", "speaker": "speaker", "tangram": "target"}
    rows = read(folder / "post_test_similarity.csv", *names, "partnerNum", *flags)
    rows = rows.rename(columns=names | flags).assign(partner=parse_numbers(rows, "partnerNum").astype(int))
    keys = [*names.values(), "partner"]
    rows = rows.melt(keys, list(flags.values()), var_name="condition")
    rows["overlap"] = (rows["value"].str.lower() == "true").astype(int)
    shared = rows.groupby([*keys, "condition"], as_index=False)["overlap"].max()
    shared["audience"] = np.where(shared["condition"] == "out_group", 1, -1)

    fit = logistic("overlap ~ partner * audience", shared, ["speaker", "target"])
    table.check("Overlap: time", 0.77, fit.b["partner"], 0.768, 0.03)
    table.check("Overlap: time x audience", -0.19, fit.b["partner:audience"], -0.190, 0.03)
    return shared.assign(episode=shared["partner"] + 1)


def read_responses(table: Replication, folder: Path) -> pd.DataFrame:
    keys = ["gameId", "playerId", "tangram", "origText"]
    screens = read(folder / "dataFromMongo.csv", *keys, "wID", "rt", "response", "trial_type")
    passed = screens.query("tangram == 'catch' and response == 'G'")["wID"]
    finished = screens.query("trial_type == 'survey-html-form'")["wID"]
    screens = screens[
        screens["wID"].isin(passed) & screens["wID"].isin(finished) & (screens["tangram"] != "")
    ]
    table.check("Experiment 2: raters kept", "", screens["wID"].nunique(), 481)

    # The limits come from the choice, slider and catch screens together.
    screens = screens.assign(y=np.log(parse_numbers(screens, "rt")))
    screens = screens[(screens["y"] - screens["y"].mean()).abs() < 2 * screens["y"].std()]
    choices = screens.query("trial_type == 'html-button-response' and tangram != 'catch'").reset_index()
    # Script: the join is on the text, so a description given to both audiences counts for both.
    descriptions = read(folder / "post_test_utterances.csv", *keys, "ownGroup", "blockOrder")
    joined = choices.merge(descriptions, on=keys)
    table.check("Experiment 2: responses counted twice", "", joined["line"].duplicated().sum(), 667)
    table.show(
        "Experiment 2: responses whose text joins nothing", "", len(choices) - joined["line"].nunique()
    )
    is_own = joined["ownGroup"] == "ownGroup"
    return joined.assign(
        own=is_own.astype(int),
        own_first=(is_own == (joined["blockOrder"] == "first")).astype(int),
        correct=(joined["response"] == joined["tangram"]).astype(int),
        condition=joined["ownGroup"].map(AUDIENCES),
    )


def check_comprehension(table: Replication, folder: Path) -> pd.DataFrame:
    responses = read_responses(table, folder)
    fit = logistic("correct ~ own * own_first", responses, ["playerId", "gameId", "tangram"])
    table.check("Experiment 2 accuracy: audience", -0.27, fit.b["own"], -0.257, 0.03)
    table.show("    its p, from posterior mean / sd", 0.044, 2 * norm.sf(abs(fit.b["own"] / fit.se["own"])))
    table.check("Experiment 2 accuracy: audience x order", 0.29, fit.b["own:own_first"], 0.290, 0.03)
    fit = linear("y ~ own * own_first", responses, ["playerId", "wID", "gameId", "tangram"])
    table.check("Experiment 2 log time: audience", -0.06, fit.b["own"], -0.058, 0.01)
    table.check("Experiment 2 log time: audience x order", 0.07, fit.b["own:own_first"], 0.073, 0.01)
    return responses


def draw_audiences(axes: Axes, rows: pd.DataFrame, x: str, measure: str, **labels: object) -> None:
    summary = summarize(rows, ["condition", x], {measure: measure})
    for shift, (condition, style) in zip((-0.04, 0.04), STYLES.items(), strict=True):
        points = summary[summary["condition"] == condition]
        axes.errorbar(points[x] + shift, points["mean"], 1.96 * points["se"], marker="o", capsize=3, **style)
    axes.set_xticks(summary[x].unique())
    axes.set(**labels)
    axes.margins(x=0.2)
    axes.legend(title="Written for", frameon=False)


def draw_experiment_1(sources: dict[str, tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]]) -> Figure:
    figure = Figure(figsize=(12, 7), layout="constrained")
    grid = figure.subplots(len(sources), 3, width_ratios=[2, 1, 1.3])
    for (curve, bars, lines), (name, (game, post_test, shared)) in zip(grid, sources.items(), strict=True):
        draw_curve(curve, summarize(game, measures={"length": "length"}))
        curve.set(title=f"{name}: reduction", ylabel="Words per description")
        lengths = summarize(post_test, ["condition"], {"length": "length"}).set_index("condition")
        for condition, style in STYLES.items():
            mean, se = lengths.loc[condition, ["mean", "se"]]
            bars.errorbar(style["label"], mean, 1.96 * se, marker="o", capsize=3, color=style["color"])
        bars.sharey(curve)
        curve.autoscale(axis="y")
        bars.set(title=f"{name}: post-test", xlabel="Audience", xlim=(-0.6, 1.6))
        labels = {"xlabel": "Earlier partner", "ylabel": "Share with a word in common"}
        draw_audiences(lines, shared, "episode", "overlap", title=f"{name}: overlap", **labels)
    figure.suptitle("Experiment 1 and the model (Figure 3), with 95% intervals over networks")
    return figure


def draw_experiment_2(responses: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    rows = responses.assign(run=responses["wID"])
    measures = {"correct": "Accuracy", "y": "Log response time (ms)"}
    for axes, (measure, label) in zip(figure.subplots(1, 2), measures.items(), strict=True):
        labels = {
            "xlabel": "Audience that the speaker wrote for first",
            "xticklabels": ["Out-group", "In-group"],
        }
        draw_audiences(axes, rows, "own_first", measure, ylabel=label, **labels)
    figure.suptitle("Experiment 2 (Figure 4), with 95% intervals over raters")
    return figure


def reproduce(folder: Path, out: Path, runs: int) -> None:
    table = Replication("Hawkins, Liu, Goldberg and Griffiths (2021): Experiments 1 and 2")
    people = (check_game(table, folder), check_post_test(table, folder), check_overlap(table, folder))
    responses = check_comprehension(table, folder / "comprehension")

    agents = rsa_jax.simulate(rsa_jax.load("community"), runs=runs, seed=0).trials
    model = (agents.query("phase == 'game'"), agents.query("phase == 'post_test'"), corpora.overlap(agents))

    out.mkdir(parents=True, exist_ok=True)
    draw_experiment_1({"Model": model, "People": people}).savefig(out / "figure3.png", dpi=150)
    draw_experiment_2(responses).savefig(out / "figure4.png", dpi=150)
    print(f"\nWrote the figures to {out}")
    table.finish()


if __name__ == "__main__":
    parser = data_options(__doc__, "people_2021")
    parser.add_argument("--runs", type=int, default=33, help="networks to simulate; the paper has 33")
    arguments = parser.parse_args()
    with errors_in_one_line():
        reproduce(arguments.folder, arguments.out, arguments.runs)
