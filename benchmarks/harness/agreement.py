"""Whether a peer's curves are rsa_jax's, within sampling error."""

import numpy as np
import pandas as pd

#: Standard errors of a difference. Among some thousands of means, chance passes this once in 1,000 checks.
LIMIT = 5


class DisagreementError(Exception):
    pass


def check(peer: str, summary: pd.DataFrame, curves: np.ndarray, runs: int, pooled: bool = False) -> None:
    """Raise unless `curves`, [setting, measure, block] from `runs` runs, match the summary.

    `pooled` compares the means over the settings, for grids with too few runs to compare each.
    """

    def column(name: str) -> np.ndarray:
        own = [
            summary.loc[summary["measure"] == each, name].to_numpy(float) for each in ("length", "accuracy")
        ]
        return np.stack([values.reshape(len(curves), -1) for values in own], axis=1)

    gaps, ours = curves - column("mean"), column("n").min()
    variance = column("se") ** 2 * ours
    if pooled:  # Settings share their random numbers, so their errors do not cancel.
        gaps, variance = gaps.mean(axis=0), variance.mean(axis=0)
    # Our runs may have missed a rare outcome, so the variance also allows for the peer's, and for one more.
    variance += (np.abs(gaps) * runs + 1) / (runs + ours)
    errors = np.sqrt(variance * (1 / ours + 1 / runs))
    worst = np.abs(gaps / errors).max()
    if not worst <= LIMIT:
        raise DisagreementError(
            f"{peer} differs from rsa_jax by up to {np.abs(gaps).max():.3f}, or {worst:.1f} standard errors"
        )
