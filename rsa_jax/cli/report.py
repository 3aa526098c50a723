"""The table that `run` prints."""

import pandas as pd

from rsa_jax.results.summary import AT_FIRST_BLOCK, MEANINGS, OF_LENGTH, TRIAL_MEASURES, has_single_words

MOST_ROWS = 24


def summary_text(summary: pd.DataFrame) -> str:
    """The curves side by side, and then the other measures' last values with what they mean."""
    if has_single_words(summary):
        summary = summary[~summary["measure"].isin(OF_LENGTH)]
    has_se = (summary["se"] > 0).any()
    table = summary.assign(value=summary["mean"].map("{:.3f}".format))
    if has_se:
        table["value"] += table["se"].map(" ± {:.3f}".format).mask(table["se"].isna(), " " * 8)
    when = ["episode", "block"] if table["episode"].max() > 1 else ["block"]

    is_curve = table["measure"].isin(list(TRIAL_MEASURES))
    curves = table[is_curve].pivot(index=when, columns="measure", values="value")
    parts = [_aligned(curves[table["measure"][is_curve].unique()].reset_index(), text=())]

    rest = table[~is_curve & ((table["block"] == 1) | ~table["measure"].isin(AT_FIRST_BLOCK))]
    rest = rest.drop_duplicates(["measure", "episode"], keep="last").groupby("measure", sort=False)
    rest = rest.tail(3)[
        lambda rows: rows["measure"].map(rest.size()).le(3) | ~rows.duplicated("measure", keep="last")
    ]
    if len(rest):
        meanings = rest["measure"].map(MEANINGS).fillna("").mask(rest.duplicated("measure"), "")
        parts.append(
            _aligned(rest[["measure", *when, "value"]].assign(meaning=meanings), text=("measure", "meaning"))
        )
    return "\n\n".join([*parts, *["Each value is a mean over runs ± its standard error."] * bool(has_se)])


def _aligned(table: pd.DataFrame, text: tuple[str, ...]) -> str:
    """Numbers stand to the right of their column, and the `text` columns to the left."""
    rows = [list(table.columns), *table.fillna("").astype(str).to_numpy().tolist()]
    if len(table) > MOST_ROWS and not text:
        rows[1 + MOST_ROWS // 2 : -MOST_ROWS // 2] = [["..."] * table.shape[1]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pads = [str.ljust if name in text else str.rjust for name in table.columns]
    return "\n".join(
        "   ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
        for row in rows
    )
