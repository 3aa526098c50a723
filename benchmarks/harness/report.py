"""The output folder: every row in a CSV, and Markdown tables made from it."""

from pathlib import Path
from typing import Any

import pandas as pd

from harness.rows import Row

COLUMNS = ["job", *Row._fields, "quick", "machine"]
LEGEND = """\
"Warm" is the best of repeated calls. "Cold" and "cached" are a whole process, with an empty compilation
cache and with a filled one. A first call may reuse kernels from earlier jobs. Peers use the direct algorithm
and every core, are timed warm in the same run, and are checked to give the same answers. They return only
mean length and accuracy, where rsa_jax returns its whole summary."""


class Report:
    """Rewritten after each row, so that an interrupted run keeps what it measured."""

    def __init__(self, folder: Path, order: list[str]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.csv, self.markdown, self.order = folder / "timings.csv", folder / "timings.md", order
        self.records: list[dict[str, Any]] = []
        if self.csv.exists():
            stored = pd.read_csv(self.csv).astype(object)
            if list(stored.columns) != COLUMNS:
                raise SystemExit(f"error: {self.csv} has other columns than this benchmark writes")
            self.records = stored.where(stored.notna(), None).to_dict("records")
        self._begun: set[str] = set()

    def add(self, job: str, row: Row, quick: bool, machine: str) -> str:
        """A job's first row replaces those of earlier runs. Returns the row as a line of text."""
        if job not in self._begun:
            self._begun.add(job)
            self.records = [record for record in self.records if record["job"] != job]
        if quick:  # Goals are for the full sizes.
            row = row._replace(goal="", met=None)
        record = {"job": job, **row._asdict(), "quick": quick, "machine": machine}
        self.records.append(record)
        self.records.sort(key=lambda each: self.order.index(each["job"]) if each["job"] in self.order else -1)
        _replace(self.csv, self.table.to_csv(index=False))
        _replace(self.markdown, _markdown(self.records))
        return " | ".join(filter(None, _cells(record).values()))

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.records, columns=COLUMNS)


def _replace(path: Path, text: str) -> None:
    draft = path.with_suffix(".draft")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _cells(record: dict[str, Any]) -> dict[str, str]:
    cells = {
        "Job": f"`{record['job']}`",
        "Case": record["case"],
        "Size": record["axis"] and f"{record['axis']} {record['size']:,.0f}",
        "How": record["how"],
        "Time": _figure(record["seconds"], "s"),
        "Peak memory": _figure(record["gigabytes"], "GB"),
        "Best peer": record["peer"] and f"{record['peer']}: {_figure(record['peer_seconds'], 's')}",
        "Faster by": _figure(record["ratio"], "times"),
        "Better algorithm": record["algorithm"],
        "Goal": record["goal"] and f"{record['goal']}: {'met' if record['met'] else '**missed**'}",
        "Notes": record["note"],
    }
    return {name: " ".join((text or "").replace("|", "/").split()) for name, text in cells.items()}


def _markdown(records: list[dict[str, Any]]) -> str:
    runs: dict[str, dict[str, None]] = {}
    for record in records:
        sizes = "; **tiny sizes, which only show that the jobs run**" if record["quick"] else ""
        runs.setdefault(record["machine"] + sizes, {})[f"`{record['job']}`"] = None
    lines = ["# Timings", "", *(f"- {run} ({', '.join(jobs)})" for run, jobs in runs.items()), "", LEGEND]
    sections: dict[str, list[dict[str, str]]] = {"Beside the peers": [], "Other timings": [], "Scaling": []}
    for record in records:
        section = "Beside the peers" if record["peer"] else "Scaling" if record["axis"] else "Other timings"
        sections[section].append(_cells(record))
    for title, rows in sections.items():
        if rows:
            names = [name for name in rows[0] if any(cells[name] for cells in rows)]
            table = [names, ["---"] * len(names), *([cells[name] for name in names] for cells in rows)]
            lines += ["", f"## {title}", "", *(f"| {' | '.join(line)} |" for line in table)]
    if sections["Scaling"]:
        lines += ["", "![Warm time against each size](scaling.png)"]
    return "\n".join(lines) + "\n"
