"""Tables as a notebook shows them."""

import html
from collections.abc import Mapping

import pandas as pd

SHOWN_ROWS, SHOWN_COLUMNS = 40, 20


def as_html(title: str, tables: Mapping[str, pd.DataFrame]) -> str:
    """Each table under its heading. pandas escapes the cells."""
    parts = [f"<p><b>{html.escape(title)}</b></p>"]
    for heading, table in tables.items():
        style = {
            "max_rows": SHOWN_ROWS,
            "max_cols": SHOWN_COLUMNS,
            "float_format": "{:.3f}".format,
            "na_rep": "",
        }
        parts += [f"<p>{html.escape(heading)}</p>"] * bool(heading)
        parts.append(table.to_html(index=any(table.index.names), border=0, **style))
    return "\n".join(parts)
