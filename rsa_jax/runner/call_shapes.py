"""How many runs go into one call of a kernel, and how they are laid out."""

import math
from enum import Enum, auto
from typing import NamedTuple

from rsa_jax.game.loop import Game
from rsa_jax.inference.engine import Sharing
from rsa_jax.layout.axes import LANES, is_long
from rsa_jax.runner.devices import Devices
from rsa_jax.runner.plan import WORK_PER_SECOND, Plan, even_share

#: This many pairs share each bank.
PAIRS_PER_BANK = 32
#: A row of runs on a CPU: seven vectors, which waste little on the usual 100, 200 or 1,000 runs.
ROW = 7 * LANES
MOST_ROWS = 8
#: An episode with this many pairs fills the vector lanes by itself.
MANY_PAIRS = 2 * LANES
#: By `WORK_PER_SECOND`: the most that one call takes, and the padding that is cheaper than another kernel.
CALL_SECONDS, PADDING_SECONDS = 0.1, 0.1
#: A call sets room aside for at most this many trials, however few it plays.
CALL_TRIALS = 2**19


class LastAxis(Enum):
    """What a kernel keeps on the last axis of its arrays, to fill a CPU's vector lanes."""

    #: Whatever plain `vmap` leaves there, which compiles soonest.
    ANY = auto()
    RUNS = auto()
    #: The runs take turns, and the pairs of one go side by side.
    PAIRS = auto()


class CallShape(NamedTuple):
    """A call plays batches in turn. A batch is some rows side by side, and a row is runs of one setting."""

    #: The most that a call has room for. It plays only those that it is given.
    batches: int
    rows: int
    runs: int
    last_axis: LastAxis = LastAxis.ANY
    #: How many go side by side, under `LastAxis.PAIRS`.
    pairs: int = 0


def call_shape(plan: Plan, settings: int, runs: int, devices: Devices) -> CallShape:
    """On a CPU, a batch fills the cache and a call is brief. On an accelerator, one batch fills memory."""
    if not (devices.accelerated or plan.effort):
        return _exact_cpu_shape(plan, settings, runs, devices.room)
    widest, shared_bytes = max(1, devices.room // plan.bytes_per_run), 0
    if plan.sharing is Sharing.RELABELLED:
        widest, shared_bytes = runs_per_bank(plan.game), 400 * plan.cost.lexicons
    width = min(runs, widest) if plan.effort else even_share(runs, widest)
    if not devices.accelerated:
        return CallShape(1, 1, width)  # One row is work enough, and any number of runs takes its kernel.
    most_rows = max(1, devices.room // (width * plan.bytes_per_run + shared_bytes))
    return CallShape(1, even_share(settings * math.ceil(runs / width), most_rows), width)


def _exact_cpu_shape(plan: Plan, settings: int, runs: int, cache_bytes: int) -> CallShape:
    """The shape depends on the job's size only where padding would cost more than compiling again."""
    runs_in_cache, pairs = cache_bytes // plan.bytes_per_run, plan.structure.pairs_per_episode
    if pairs >= MANY_PAIRS and plan.sharing is Sharing.EVERYONE and not plan.is_small:
        at_once = _whole_vectors(pairs, _row_length(runs_in_cache * plan.game.pairs_at_once))
        return _filling_a_call(plan, rows=1, runs=1, pairs=min(pairs, at_once))

    # Only short arrays need several rows, to be worth the start of each loop.
    width, rows = _row_length(runs_in_cache), 1
    if not (plan.is_small or is_long((plan.cost.lexicons,))):
        rows = max(1, min(MOST_ROWS // plan.game.pairs_at_once, runs_in_cache // width))
    played = rows * width * math.ceil(settings * math.ceil(runs / width) / rows)
    if (played - settings * runs) * plan.work_per_run <= PADDING_SECONDS * WORK_PER_SECOND:
        return _filling_a_call(plan, rows, width)

    # Rows that fit the job's runs, and as many more of them as they are shorter.
    fitted = _whole_vectors(runs, width)
    most_rows = rows * width // fitted if rows > 1 else 1
    return _filling_a_call(plan, even_share(settings * math.ceil(runs / fitted), most_rows), fitted)


def _filling_a_call(plan: Plan, rows: int, runs: int, pairs: int = 0) -> CallShape:
    most_runs = min(CALL_SECONDS * WORK_PER_SECOND / plan.work_per_run, CALL_TRIALS / plan.output_per_run)
    batches = max(1, int(most_runs / (rows * runs)))
    if pairs:
        return CallShape(batches, rows, runs, LastAxis.PAIRS, pairs)
    # A small job would gain less than it took longer to compile, and a lone run of few lexicons nothing.
    is_plain = plan.is_small or (rows * runs == 1 and not is_long((plan.cost.lexicons,)))
    return CallShape(batches, rows, runs, LastAxis.ANY if is_plain else LastAxis.RUNS)


def _whole_vectors(count: int, most: int) -> int:
    """The length of the fewest equal rows that hold `count`, rounded up to fill their last vector."""
    share = even_share(count, most)
    return share if share < LANES else LANES * math.ceil(share / LANES)


def _row_length(in_cache: int) -> int:
    """At least two vectors, since a matrix product first copies its table, and fewer would not repay that."""
    return min(ROW, max(2 * LANES, in_cache // LANES * LANES))


def batch_multiple(plan: Plan) -> int:
    """Runs may be cut apart only at multiples of this, so that each keeps its banks."""
    return runs_per_bank(plan.game) if plan.sharing is Sharing.RELABELLED else 1


def runs_per_bank(game: Game) -> int:
    """Neighbouring runs share their banks. A run with many pairs has enough of its own to share them."""
    return power_of_two_within(PAIRS_PER_BANK // game.pairs_at_once**2)


def power_of_two_within(most: int) -> int:
    return 2 ** (max(1, most).bit_length() - 1)
