"""Ten times the usual size along each axis, and the cost of being refused past a limit."""

from collections.abc import Callable, Iterator

from harness.rows import Bench, Row, row
from harness.timing import Timing, python
from jobs.corpora import write_corpus

#: Prints the time of a second call, which compiles nothing. The process's peak memory covers both.
WARM = "import timeit, rsa_jax; print(timeit.repeat(lambda: {call}, number=1, repeat=2)[1])"
MIXING = "topology='mixing', agents={agents}, episodes={episodes}"
#: A refusal's status is 2, which the meter would take for a failure.
REFUSED = """
import sys
from rsa_jax.cli.app import main
try:
    main()
except SystemExit as stop:
    sys.exit(stop.code != 2)
"""
TOO_LARGE = (
    "run reduction --set blocks=10000000",
    "run community --set effort=16777216",
    "run community --set agents=1000000",
    "sweep reduction --grid alpha=1:2:7000 --grid cost_weight=0:1:7000",
)


def tenfold(bench: Bench) -> Iterator[Row]:
    """Time and memory at a usual size and at ten times it."""

    def simulation(name: str, runs: int, keys: str) -> str:
        return f"rsa_jax.simulate(rsa_jax.load({name!r}, {keys}), runs={runs}).summary"

    def society(name: str, agents: int, episodes: int) -> str:
        return simulation(name, 1, MIXING.format(agents=agents, episodes=episodes))

    def analysis(rows: int) -> str:
        return f"rsa_jax.analyze({str(write_corpus(bench.scratch / 'chat.csv', rows))!r})"

    axes: dict[str, tuple[int, Callable[[int], str]]] = {
        "runs of `chai-reduction`": (100_000, lambda n: simulation("chai-reduction", n, "")),
        "blocks, 1,000 dyads": (100, lambda n: simulation("chai-reduction", 1000, f"blocks={n}")),
        "episodes, 10 agents": (1000, lambda n: society("chai-reduction", 10, n)),
        "episodes, 1,000 agents": (40, lambda n: society("chai-reduction", 1000, n)),
        "episodes, 200 `community` agents": (20, lambda n: society("community", 200, n)),
        "agents, 20 episodes": (1000, lambda n: society("chai-reduction", n, 20)),
        "settings, 100 runs each": (
            10_000,
            lambda n: f"rsa_jax.sweep('chai-reduction', {{'alpha': '1:64:{n}'}}, runs=100).summary",
        ),
        "rows of a corpus": (10_000, analysis),
    }
    for name, (usual, call) in list(axes.items())[: bench.size(None, 1)]:
        size = bench.size(usual, usual // 100)
        small, large = (_warm(call(each)) for each in (size, 10 * size))
        yield row(f"{size:,} {name}", "Python, warm", small)
        growth = large.seconds / small.seconds
        yield row(f"{10 * size:,} {name}", "Python, warm", large, note=f"{growth:.1f} times as long").aiming(
            "12 times", growth <= 12
        )


def refusals(bench: Bench) -> Iterator[Row]:
    """Commands that are past a limit."""
    for line in bench.size(TOO_LARGE, TOO_LARGE[:1]):
        yield row(f"`{line}`", "command", python("-c", REFUSED, *line.split())).within(1).under(0.5)


def _warm(call: str) -> Timing:
    process = python("-c", WARM.format(call=call))
    return process._replace(seconds=float(process.value))
