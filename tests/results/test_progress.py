"""What a long job says, on a clock of the test's own."""

import time

import numpy as np
import pytest

import rsa_jax
from rsa_jax.results import progress
from rsa_jax.results.progress import Reporter


def lines(ends, guess=None, resumed=0):
    """By the second at which each is said, for equal pieces of work that end at these times."""
    reporter, said = Reporter(guess), {}
    for seconds in np.arange(0.5, ends[-1], 0.5):
        done = resumed + np.searchsorted(ends, seconds, "right")
        if line := reporter.line(seconds, done / (resumed + len(ends))):
            said[float(seconds)] = line
    return said


@pytest.mark.parametrize("resumed", [0, 5000])
def test_a_long_job_gives_its_estimate_early_and_then_reports_now_and_then(resumed):
    said = lines(4 + np.arange(1, 3001) / 5, resumed=resumed)
    assert min(said) <= 7 and 8 <= int(said[min(said)].split()[-4]) <= 12
    assert 8 <= len(said) <= 20 and np.diff(list(said)).min() >= 20


def test_a_short_job_says_nothing_even_if_it_starts_slowly():
    assert lines(8 + np.arange(1, 41) / 5, guess=5) == {}


def test_a_job_of_one_long_piece_goes_by_its_size():
    said = lines([100.0], guess=60)
    assert said[10] == "still working after 10 s; its size suggests 60 s or more"
    assert said[max(said)] == "still working after 90 s"


def test_the_lines_reach_a_log_unless_progress_is_off(monkeypatch, capsys):
    for name in ("TICK_SECONDS", "LONG_SECONDS", "QUIET_SECONDS"):
        monkeypatch.setattr(progress, name, 0.01)

    def slow(games):
        time.sleep(0.2)
        return games.length

    experiment = rsa_jax.load("arbitrariness", runs=10, measures=[slow])
    rsa_jax.simulate(experiment, progress=False)
    assert capsys.readouterr().err == ""
    rsa_jax.simulate(experiment)
    assert capsys.readouterr().err.startswith("arbitrariness: ")
