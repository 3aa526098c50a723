"""The scaling plots."""

import textwrap
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

AXES = ("runs", "lexicons", "trials", "agents", "settings", "cores")


def draw(table: pd.DataFrame, path: Path) -> None:
    """A log-log panel for each size, with a dotted line for proportional cost or perfect use of cores."""
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    for axis, panel in zip(AXES, figure.subplots(2, 3).flat, strict=True):
        own = table[table["axis"] == axis]
        panel.set(xlabel=axis, ylabel="seconds, warm")
        if own.empty:
            panel.set(xticks=[], yticks=[])
            panel.text(0.5, 0.5, "not measured", ha="center", transform=panel.transAxes)
            continue
        for case, points in own.groupby("case", sort=False):
            sizes, seconds = points["size"].to_numpy(float), points["seconds"].to_numpy(float)
            (line,) = panel.loglog(sizes, seconds, "o-", label=str(case).replace("`", ""))
            ideal = seconds[0] * sizes[0] / sizes if axis == "cores" else seconds[-1] * sizes / sizes[-1]
            panel.plot(sizes, ideal, ":", color=line.get_color())
        ticks = sorted(set(own["size"]))
        if len(ticks) <= 5:
            panel.set_xticks(ticks, [f"{tick:,.0f}" for tick in ticks])
            panel.xaxis.set_minor_locator(NullLocator())
        low, high = panel.get_ylim()
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_locator(NullLocator())
        panel.grid(alpha=0.3)
        panel.legend(fontsize="small")
    machines = " / ".join(table.loc[table["axis"].isin(AXES), "machine"].unique()).replace("`", "")
    title = f"Dotted: time in proportion to size, or to one over the cores.\n{textwrap.fill(machines, 170)}"
    figure.suptitle(title, fontsize="small")
    figure.savefig(path, dpi=110)
