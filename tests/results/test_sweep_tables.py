"""Every setting of a sweep can be told from every other, in every table."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from support import close

import rsa_jax
from rsa_jax.experiment.grid import with_grid
from rsa_jax.experiment.settings import expand
from rsa_jax.results.summary import summarize
from rsa_jax.results.summary_plots import plot_sweep

TABLES = ("summary", "diagnostics", "trials", "runs", "beliefs", "agents", "utterances")


def test_a_swept_listener_rule_is_not_the_listening_player():
    result = rsa_jax.sweep("chai-reduction", {"listener": ["mean", "softmax"]}, runs=200, keep_trials=True)
    first = result.summarize("block").query("measure == 'accuracy' and block == 1")
    assert first["listener"].tolist() == ["mean", "softmax"]
    close(first["mean"], result.summary.query("measure == 'accuracy' and block == 1")["mean"], 1e-12)
    assert set(result.trials["swept_listener"]) == {"mean", "softmax"}
    assert list(result.summarize("listener"))[:3] == ["swept_listener", "measure", "listener"]


def test_parameters_may_have_the_name_of_any_column(tmp_path):
    names = "n mean se measure status engine run value length accuracy word partner sum swept_n".split()  # noqa: SIM905
    experiment = rsa_jax.load(
        "arbitrariness",
        blocks=2,
        parameters=dict.fromkeys([*names, "community"], 0.0),
        record=["beliefs"],
        vary={"community": {"uniform": [5, 6]}},
    )
    grid = pd.DataFrame({name: [100.0 + number, 200.0 + number] for number, name in enumerate(names)})
    result = rsa_jax.sweep(experiment, grid, runs=3, keep_trials=True)
    for own in (result, rsa_jax.open_result(result.save(tmp_path))):
        for table in [*(getattr(own, name) for name in TABLES), own.summarize()]:
            assert table.columns.is_unique
            settings = table.iloc[:, : len(names)].drop_duplicates()
            assert settings.to_numpy().tolist() == grid.to_numpy().tolist()
            assert [name.removeprefix("swept_swept_").removeprefix("swept_") for name in settings][
                :-1
            ] == names[:-1]
    assert set(result.summary["n"]) == {3} and result.agents["varied_community"].between(5, 6).all()
    assert len(result.plot(by="n", kind="heatmap").axes) > 0


def test_functions_of_one_name_are_numbered(tmp_path):
    def with_fit(high):
        return lambda world, _: jnp.where(
            numpyro.sample("partner", dist.Bernoulli(0.5).expand(world.shape)), high, 0.05
        )

    result = rsa_jax.sweep("arbitrariness", {"prior": [with_fit(0.95), with_fit(0.05)]}, runs=200)
    last = result.summarize("block").query("measure == 'accuracy' and block == 6")
    assert [label[-3:] for label in last["prior"]] == ["<1>", "<2>"]
    close(last["mean"], [0.83, 0.5], 0.1)
    assert list(rsa_jax.open_result(result.save(tmp_path)).experiment.grid["prior"]) == last["prior"].tolist()


def settings_of(experiment, axes, rows=None):
    settings = expand(with_grid(experiment, axes, rows))
    return pd.DataFrame({name: settings.labels[name][codes] for name, codes in settings.codes.items()})


@pytest.mark.parametrize("kind", ["file", "frame", "list"])
@pytest.mark.parametrize("mode", ["product", "rows"])
def test_rows_are_crossed_with_the_experiments_own_grid(kind, mode, tmp_path):
    rows = pd.DataFrame({"alpha": [1, 2], "depth": [1, 2]})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    given = {"file": tmp_path / "rows.csv", "frame": rows, "list": rows.to_dict("records")}[kind]
    own = rsa_jax.load("reduction", grid={"bias": [0, 0.1]}, grid_mode=mode)
    expected = [[each, each, bias, cost] for each in (1, 2) for bias in (0, 0.1) for cost in (3, 4)]
    assert settings_of(own, {"cost_weight": "3,4"}, given).to_numpy().tolist() == expected


def test_rows_replace_an_own_axis_of_their_name():
    own = rsa_jax.load("reduction", grid={"alpha": [7, 8]})
    assert settings_of(own, {}, [{"alpha": 1}]).to_dict("list") == {"alpha": [1]}
    rows = with_grid(own, {"bias": [0, 0.1]}, [{"depth": 1}])
    assert settings_of(rows, {"alpha": [3]}).to_numpy().tolist() == [[1, 0, 3], [1, 0.1, 3]]
    with pytest.raises(rsa_jax.InputError, match="row 2 has the names"):
        settings_of(own, {}, [{"alpha": 1}, {"bias": 0}])


def test_close_values_get_different_labels():
    summary = pd.DataFrame(
        {"alpha": [1.0, 1.0000002], "measure": "m", "episode": 1, "block": 1, "mean": 0, "se": 0}
    )
    assert plot_sweep(summary).axes[0].get_legend_handles_labels()[1] == ["alpha = 1", "alpha = 1.0000002"]


def test_the_curves_of_a_panel_share_their_axis():
    cells = {
        0: [(episode, 1) for episode in (1, 2)],
        1: [(episode, block) for episode in range(1, 9) for block in (1, 2)],
    }
    rows = [(contact, "m", *cell, 0.5, 0.1) for contact in cells for cell in [*cells[contact], (2, 2)]]
    summary = pd.DataFrame(rows, columns=["contact", "measure", "episode", "block", "mean", "se"])
    lines = plot_sweep(summary.drop_duplicates()).axes[0].lines
    assert [list(line.get_xdata()) for line in lines] == [[1, 2], list(range(1, 9))]


@pytest.mark.parametrize("by", [[], ["block"], ["kind", "block"], ["run"]])
def test_summarize_is_the_mean_of_the_runs_means_with_gaps_left_out(by):
    rng = np.random.default_rng(0)
    trials = pd.DataFrame(
        {
            "run": rng.choice(["c", "a", "b", "d"], 200),
            "block": rng.integers(1, 4, 200),
            "kind": pd.Categorical(rng.choice(["y", "x", None], 200), ["y", "unused", "x"]),
            "length": rng.choice([1, 2, 5, np.nan], 200),
        }
    )
    trials["correct"] = pd.array(rng.random(200) < 0.7, "boolean")
    trials.loc[trials["block"] == 2, "correct"] = pd.NA
    found = summarize(trials, by)
    for measure, column in {"length": "length", "accuracy": "correct"}.items():
        known = trials.dropna(subset=column).astype({column: float})
        groups = known.groupby(by, observed=True, dropna=False) if by else [((), known)]
        means = [group.groupby("run")[column].mean() for _, group in groups]
        expected = [[each.mean(), each.sem(), len(each)] for each in means]
        close(found.loc[found["measure"] == measure, ["mean", "se", "n"]], expected, 1e-12)
