"""The table that sets a paper's statistics beside ours, for scripts that reproduce them."""

from collections.abc import Iterable


class Replication:
    """Prints a row per statistic, and remembers those that differ from what was expected."""

    def __init__(self, title: str) -> None:
        self.misses: list[str] = []
        print(f"{title}\n")
        self._print("Statistic", "Paper", "Ours", "Expected", "")

    def check(self, name: str, paper: object, ours: float, expected: float, tolerance: float = 0) -> None:
        """Compare a number. `expected` may be more precise than the paper, or come from other tools."""
        shown = f"{ours:.3f}" if tolerance else f"{ours:g}"
        within = f"{expected:g} +/- {tolerance:g}" if tolerance else f"{expected:g}"
        self._judge(name, paper, shown, within, abs(ours - expected) <= tolerance)

    def check_set(self, name: str, paper: Iterable[str], ours: Iterable[str]) -> None:
        """Compare two lists whatever their order."""
        paper, ours = list(paper), list(ours)
        shared = f"{len(set(paper) & set(ours))} shared"
        self._judge(name, f"{len(paper)} listed", shared, "the same set", set(paper) == set(ours))
        print(f"    paper: {', '.join(paper)}\n    ours:  {', '.join(ours)}")

    def show(self, name: str, paper: object, ours: float) -> None:
        """Print a number that has no expected value."""
        self._print(name, paper, f"{ours:.3f}" if isinstance(ours, float) else ours, "", "")

    def finish(self) -> None:
        """End the script with a failure if any row missed."""
        if self.misses:
            raise SystemExit(f"Outside their tolerance: {'; '.join(self.misses)}")
        print("\nEvery checked row is within its tolerance.")

    def _judge(self, name: str, paper: object, ours: str, expected: str, agrees: bool) -> None:
        if not agrees:
            self.misses.append(name)
        self._print(name, paper, ours, expected, "ok" if agrees else "MISS")

    @staticmethod
    def _print(name: str, paper: object, ours: object, expected: str, verdict: str) -> None:
        print(f"{name:<54}{paper!s:>10}{ours!s:>11}{expected:>18}  {verdict}".rstrip(), flush=True)
