"""Escaping of CSV cells that a spreadsheet would evaluate as formulas."""

import re

FORMULA = r"'*[-=+@\t\r]"
_NUMBER = re.compile(r"[-+]\d+(\.\d*)?")


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that looks like a formula.

    >>> escape_formula("=1+1"), escape_formula("-1"), escape_formula("P1")
    ("'=1+1", '-1', 'P1')
    """
    return f"'{text}" if re.match(FORMULA, text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    return text.removeprefix("'") if re.match(FORMULA, text) else text
