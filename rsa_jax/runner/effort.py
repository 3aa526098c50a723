"""The one way in which runs, predictions and fits choose a sampled engine's effort.

An answer's numerical error is estimated from how much it changes at a quarter of the effort. The effort is
raised fourfold until that error is within the tolerance.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from rsa_jax.errors import InputError
from rsa_jax.runner.plan import Plan

STEP = 4
#: A quarter of a smaller effort would be no sample at all.
LEAST_CHECKED_EFFORT = 8
#: Beliefs that rest on fewer effective lexicons give no numbers.
DEGENERATE_ESS = 2


class Checked[Answer](NamedTuple):
    answer: Answer
    #: The plan at the effort that gave the answer.
    plan: Plan
    #: 0 where beliefs are exact, and NaN where it was not estimated.
    error: float
    within_tolerance: bool

    @property
    def complaint(self) -> str:
        at = f"at effort {self.plan.effort:,}"
        if self.error == math.inf:
            return f"beliefs rest on too few lexicons even {at}; set effort to accept that"
        return (
            f"the numerical error is still about {self.error:.2g} {at}, and no greater effort that we try "
            "would bring it within the tolerance; raise tolerance, or set effort, to accept that"
        )


def check_effort[Answer](
    plan: Plan,
    compute: Callable[[Plan], Answer],
    estimate_error: Callable[[Answer, Plan], float],
    most_tries: int | None = None,
) -> Checked[Answer]:
    """The answer at the least effort that meets the experiment's tolerance, or at the last that was tried.

    `estimate_error` is given an answer and the plan with a quarter of its effort. An effort that the
    experiment sets is kept whatever its error. Any other is sought among the engine's `most_tries` greatest.
    """
    if not is_estimated(plan):
        return Checked(compute(plan), plan, math.nan if plan.effort else 0.0, True)
    tolerance = plan.structure.experiment.tolerance if is_automatic(plan) else math.inf
    ladder = _ladder(plan)[-(most_tries or 0) :] if is_automatic(plan) else [plan]
    quarter = ladder[0].with_share_of_effort(1 / STEP)
    for step, plan in enumerate(ladder, 1):
        answer = compute(plan)
        error, quarter = estimate_error(answer, quarter), plan
        # NaN is a failure that no effort mends, and the caller reports it.
        if not error > tolerance:
            return Checked(answer, plan, error, True)
        # No error falls faster than the effort rises, so the dearest steps can be spared a hopeless setting.
        if math.inf > error > tolerance * STEP ** (len(ladder) - step):
            break
    return Checked(answer, plan, error, False)


def is_estimated(plan: Plan) -> bool:
    """Whether the plan has a numerical error, and it is to be estimated."""
    return plan.engine is not None and plan.engine.is_checked and plan.effort >= LEAST_CHECKED_EFFORT


def is_automatic(plan: Plan) -> bool:
    """Whether the effort is ours to choose."""
    return is_estimated(plan) and plan.structure.experiment.effort is None


def _ladder(plan: Plan) -> list[Plan]:
    """The plan at each effort to try, as far as the limits on size allow."""
    ladder = [plan]
    with suppress(InputError):
        while plan.engine and STEP * ladder[-1].effort <= plan.engine.most_effort:
            higher = ladder[-1].with_effort(STEP * ladder[-1].effort)
            higher.check_size()
            ladder.append(higher)
    return ladder
