"""A user's text: reading it, how it spells numbers and gaps, and quoting it in a message."""

import math
import re
from os import PathLike
from pathlib import Path

from rsa_jax import limits
from rsa_jax.errors import InputError

NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
FLOAT_SPELLING = re.compile(r"-?\d{1,15}(\.0+|(\.\d{1,20})?[eE]\+\d\d?)", re.ASCII)
GROUPED_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# How pandas and R head a column of row names.
ROW_NAME_HEADER = re.compile(r"|Unnamed: \d+|\.\.\.\d+")
# How R, pandas, Excel and people leave a gap.
MISSING = ("", "NA", "NaN", "nan", "<NA>", "#N/A", "N/A", "n/a")
SPREADSHEET_ERRORS = ("#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
SHOWN_CHARACTERS = 60


def read_text(path: str | PathLike[str]) -> str:
    try:
        limits.FILE_BYTES.check(Path(path).stat().st_size, path)
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8 (in Excel, as CSV UTF-8)"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def parse_number(text: str, *, delimiter: str = ",", where: str = "") -> float:
    """A finite number. A decimal comma is read only where the file's delimiter leaves no doubt."""
    prefix = f"{where}: " if where else ""
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if "," in plain and NUMBER.fullmatch(plain.replace(",", ".")):
        # Semicolons come from locales with a decimal comma; tabs come from any locale.
        if delimiter == "," or (delimiter != ";" and GROUPED_THOUSANDS.fullmatch(plain)):
            raise InputError(f"{prefix}the comma in {shown(text)} is ambiguous; write 1234.5, with a point")
        plain = plain.replace(",", ".")
    if not NUMBER.fullmatch(plain) or not math.isfinite(float(plain)):
        raise InputError(f"{prefix}expected a number, found {shown(text) if plain else 'an empty cell'}")
    return float(plain)


def plain_id(text: str) -> str:
    """An identifier as it was meant: pandas may write 3 as 3.0, and R writes 100000 as 1e+05."""
    if FLOAT_SPELLING.fullmatch(text) and (number := float(text)).is_integer() and abs(number) < 1e15:
        return str(int(number))
    return text


def shown(value: object) -> str:
    """A value as an error message quotes it: on one line, and cut short."""
    text = repr(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 3] + "..."
