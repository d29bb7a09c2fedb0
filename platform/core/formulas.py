"""Text that a spreadsheet would take for a formula gets an apostrophe before it in a CSV file."""

import re

FORMULA = r"'*[-=+@\t\r]"
_NUMBER = re.compile(r"[-+]\d+(\.\d*)?")


def guarded(text: str) -> str:
    """Return text that stays text in a spreadsheet.

    >>> guarded("=1+1"), guarded("-1"), guarded("P1")
    ("'=1+1", '-1', 'P1')
    """
    return f"'{text}" if re.match(FORMULA, text) and not _NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    return text.removeprefix("'") if re.match(FORMULA, text) else text
