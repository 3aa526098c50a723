"""The Gaussian hierarchy away from its preset, with each setting's set-up and check counted."""

from collections.abc import Iterator

from harness.rows import Bench, Row, row
from harness.timing import Timing, command, once
from harness.workload import Workload

MOVED = [{"alpha": 13.2}, {"cost_weight": 6.3}, {"partner_sd": 1.1}, {"partner_sd": 0.9}, {"discount": 0.9}]
SDS = [0, 0.5, 1, 1.5, 2]


def with_set_up(workload: Workload) -> Timing:
    """A call that compiles nothing. The one before it has another bias, so that it shares no opening."""
    workload.but(bias=workload.experiment.bias + 1e-4).summary()
    return once(workload.summary)


def moved(bench: Bench) -> Iterator[Row]:
    """`community` with one number moved by 10%, and `code-switching` with partners who are more alike."""
    preset = Workload("community", bench.size(1000, 32))
    yield from _beside_preset(preset, bench.size(MOVED, MOVED[:1]), 1.5)
    if not bench.quick:
        yield from _beside_preset(
            Workload("code-switching", 128), [{"partner_sd": 0.5}, {"partner_sd": 0.2}], 5
        )


def _beside_preset(preset: Workload, changes: list[dict[str, float]], goal: float) -> Iterator[Row]:
    base = with_set_up(preset)
    yield row(str(preset), "Python, warm", base, note=f"{1000 * base.cpu / preset.runs:.1f} CPU-ms a network")
    for workload in (preset.but(**each) for each in changes):
        timing = with_set_up(workload)
        ratio = timing.cpu / base.cpu
        measured = row(str(workload), "Python, warm", timing, note=f"{ratio:.1f} times the preset's CPU time")
        yield measured.aiming(f"{goal} times", ratio <= goal)


def sds(bench: Bench) -> Iterator[Row]:
    """A sweep of `community` over two of its sds."""
    values = bench.size(SDS, SDS[2:3])
    workload = Workload("community", bench.size(100, 2), grid={"community_sd": values, "partner_sd": values})
    yield row(str(workload), "command, cold", command(*workload.arguments)).within(45)
