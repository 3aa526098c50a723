"""A user's text: reading it, how it spells numbers, and quoting it in a message."""

import re
from os import PathLike
from pathlib import Path

from rsa_jax.errors import InputError

MOST_BYTES = 250 * 10**6
NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
#: pandas writes the id 3 as 3.0 in a column that has gaps or fractions. The group holds the id.
WHOLE_FLOAT = r"^(-?\d+)\.0+$"
SHOWN_CHARACTERS = 60


def read_text(path: str | PathLike[str]) -> str:
    try:
        check_size(path, Path(path).stat().st_size)
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8 (in Excel, as CSV UTF-8)"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def check_size(path: object, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{path} holds {size:,} bytes, more than the limit of {MOST_BYTES // 10**6} MB")


def shown(value: object) -> str:
    """A value as an error message quotes it: on one line, and cut short."""
    text = repr(value)
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 3] + "..."
