import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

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


def command(*arguments, cwd=None, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
    )
