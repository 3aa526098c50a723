import io
import json
import os
import subprocess
import sys
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "rsa_jax"]


def reference(name):
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def curve(result, measure, column="mean"):
    return result.summary.loc[result.summary["measure"] == measure, column].to_numpy()


def close(actual, expected, tolerance):
    np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), rtol=0, atol=tolerance)


def within_error(values, expected, sds=4):
    """Whether the mean of independent values is as near to `expected` as chance allows."""
    values = np.asarray(values, float)
    return abs(values.mean() - expected) <= sds * values.std(ddof=1) / len(values) ** 0.5


def bank_efforts(monkeypatch, first, most):
    """Give the bank a short ladder of small efforts, on which its error is plain and each step is quick."""
    from rsa_jax.inference.bank import Bank

    monkeypatch.setattr(Bank, "default_effort", first)
    monkeypatch.setattr(Bank, "most_effort", most)


def command(*arguments, cwd=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )


def in_process(*arguments):
    """The exit status, output and errors of a command, without the cost of a new process."""
    from rsa_jax.cli import app, compare, fit, plot, predict, simulation

    output, errors = io.TextIOWrapper(io.BytesIO(), write_through=True), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["rsa-jax", *map(str, arguments)]),
        mock.patch.object(simulation, "starting", nullcontext),
        mock.patch.object(fit, "starting", nullcontext),
        mock.patch.object(predict, "starting", nullcontext),
        mock.patch.object(plot, "starting", nullcontext),
        mock.patch.object(compare, "starting", nullcontext),
        redirect_stdout(output),
        redirect_stderr(errors),
        pytest.raises(SystemExit) as stop,
    ):
        app.main()
    return stop.value.code, output.buffer.getvalue().decode(), errors.getvalue()


def study(folder, factor):
    """An experiment file whose measure reads a constant from a second module."""
    folder.mkdir(exist_ok=True)
    (folder / "helper.py").write_text(f"FACTOR = {factor}\n")
    (folder / "mine.py").write_text(
        "from helper import FACTOR\ndef scaled(games):\n    return FACTOR * games.length\n"
    )
    (folder / "mine.toml").write_text('measures = ["mine:scaled"]\nruns = 20\n')
    return folder / "mine.toml"
