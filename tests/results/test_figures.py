"""What the figures draw, against the tables that they are drawn from."""

import numpy as np
import pytest
from support import close, in_process

import rsa_jax
from rsa_jax.fitting.beliefs import replayed_beliefs


@pytest.fixture(scope="module")
def dyads():
    return rsa_jax.simulate(rsa_jax.load("chai-reduction", record=["beliefs"]), runs=20)


@pytest.fixture(scope="module")
def swept():
    return rsa_jax.sweep("chai-reduction", {"alpha": [0, 4, 16], "discount": [0.6, 1]}, runs=20)


def test_replayed_beliefs_are_the_recorded_ones(dyads):
    replayed = replayed_beliefs(dyads.experiment, dyads.trials.query("run == 2"))
    keys = dict.fromkeys(["trial", "agent", "word", "object"], str)
    both = replayed.astype(keys).merge(dyads.beliefs.query("run == 2").astype(keys), on=list(keys))
    assert len(both) == len(replayed)
    close(both["meaning_x"], both["meaning_y"], 1e-4)


def test_a_run_shows_each_agents_own_utterances(dyads):
    ax, said = dyads.plot_run(2).axes[0], dyads.trials.query("run == 2 and speaker == 1")
    names = [label.get_text() for label in ax.get_yticklabels()]
    drawn = [(int(x), names[int(y)]) for x, y in ax.collections[0].get_offsets()]
    assert drawn == list(zip(said["trial"], said["utterance"], strict=True))


def test_wordier_people_are_drawn_relative_to_their_first_block(dyads):
    people = dyads.summary.assign(mean=dyads.summary["mean"] * 7)
    lengths = dyads.summary.query("measure == 'length'")["mean"].to_numpy()
    lines = dyads.plot("length", people=people).axes[0].lines
    close([line.get_ydata() for line in lines], [lengths / lengths[0]] * 2, 1e-6)


def test_a_measure_against_a_parameter_is_that_of_the_chosen_block(swept):
    line = swept.plot("length", by=["alpha", "discount"], kind="parameter", block=3).axes[0].lines[1]
    rows = swept.summary.query("measure == 'length' and block == 3 and discount == 1")
    close(line.get_xydata(), rows[["alpha", "mean"]], 1e-6)


def test_bands_stay_within_a_measures_range(dyads):
    assert (dyads.summary.query("measure == 'accuracy'").eval("mean + 1.96 * se") > 1).any()
    band = dyads.plot("accuracy").axes[0].collections[0]
    assert np.concatenate([path.vertices for path in band.get_paths()])[:, 1].max() <= 1


def test_the_command_draws_a_folder_with_text_that_stays_text(dyads, tmp_path):
    dyads.save(tmp_path / "run", figure="svg")
    assert ">accuracy</text>" in (tmp_path / "run/figure.svg").read_text()
    arguments = "plot", tmp_path / "run", "--run", 2, "--out", tmp_path / "one.pdf"
    assert in_process(*arguments)[0] == 0 and in_process(*arguments)[0] == 2
    drawn = (tmp_path / "one.pdf").read_bytes()
    assert b"/FontFile2" in drawn and b"/Type3" not in drawn


def test_a_sweep_gets_labelled_axes(swept):
    pytest.importorskip("xarray")
    cell = swept.to_xarray()["mean"].sel(alpha=4, discount=1, measure="length", episode=1, block=2)
    row = swept.summary.query("alpha == 4 and discount == 1 and measure == 'length' and block == 2")
    assert float(cell) == row["mean"].item()


def test_a_notebook_shows_a_users_text_as_text():
    shown = rsa_jax.load("reduction", name="<b>mine")._repr_html_()
    assert "<table" in shown and "&lt;b&gt;mine" in shown
