"""Writes tables in Markdown and LaTeX, with all names escaped."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from shiftlab.core.text import printable
from shiftlab.rendering.table import Cell, Table

MAX_COLUMNS, MAX_ROWS, MAX_WIDTH = 6, 36, 76
"""A larger LaTeX table is split, so that each part fits a page. The width is in characters."""
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # or the `\\` before them takes them as options
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "±": r"\,$\pm$\,",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def markdown(table: Table) -> str:
    def line(label: str, cells: Iterable[Cell]) -> str:
        texts = (("**{}**" if c.best else "{}").format(escape_markdown(c.text)) for c in cells)
        return f"| {' | '.join([label, *texts])} |"

    corner, *names = table.header
    lines = [line(escape_markdown(corner), map(Cell, names)), "|---|" + "--:|" * len(names)]
    lines += [line(escape_markdown(label), cells) for label, cells in table.rows]
    lines += [line(f"*{escape_markdown(label.strip())}*", cells) for label, cells in table.totals]
    title, note = escape_markdown(table.title), escape_markdown(table.note)
    return "\n".join([f"### {title}\n", *lines, f"\n{note}\n"])


def escape_markdown(text: str) -> str:
    r"""Escape what Markdown or HTML would take as markup.

    >>> print(escape_markdown("<b>a_b|c"))
    &lt;b&gt;a\_b\|c
    """
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text)


def latex(table: Table) -> str:
    """Return the table as one or more floats, which need the package booktabs."""

    def line(label: str, cells: Sequence[Cell]) -> str:
        texts = ((r"\textbf{%s}" if c.best else "%s") % escape_latex(c.text) for c in cells)
        return " & ".join([escape_latex(label), *texts]) + r" \\"

    tables: list[str] = []
    for columns, first in product(_column_groups(table), range(0, len(table.rows), MAX_ROWS)):
        names = list(map(Cell, table.header[1:][columns]))
        totals = table.totals if first + MAX_ROWS >= len(table.rows) else ()
        caption = f"{table.title}, continued." if tables else f"{table.title}. {table.note}"
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
            rf"\caption{{{escape_latex(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * len(names)}}}",
            r"\toprule",
            line(table.header[0], names),
            r"\midrule",
            *(line(label, cells[columns]) for label, cells in table.rows[first:][:MAX_ROWS]),
            *[r"\midrule"] * bool(totals),
            *(line(label, cells[columns]) for label, cells in totals),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        tables.append("\n".join(lines) + "\n")
    return "\n".join(tables)


def escape_latex(text: str) -> str:
    r"""Escape text for pdfLaTeX. A character without a glyph becomes its code point.

    >>> print(escape_latex("a_b&c α é 駅"))
    a\_b\&c $\alpha$ é U+99C5
    """

    def escape(char: str) -> str:
        if char in _GREEK:
            name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
            return f"$\\{name.capitalize() if char.isupper() else name}$"
        parts = unicodedata.normalize("NFD", char)
        known = parts[0].isascii() and ord(char) < 0x180 and "\N{COMBINING OGONEK}" not in parts
        return _LATEX.get(char) or (char if known or char in "ßæÆœŒøØłŁ°" else f"U+{ord(char):04X}")

    text = unicodedata.normalize("NFC", printable(text))
    return "".join(map(escape, text)).replace("--", "-{}-")


def _column_groups(table: Table) -> Iterator[slice]:
    margin = max(len(label) for label, _ in table.rows)
    first = used = 0
    for index, name in enumerate(table.header[1:]):
        width = 1 + max(len(name), *(len(cells[index].text) for _, cells in table.rows))
        full = index - first == MAX_COLUMNS or margin + used + width > MAX_WIDTH
        if full and index > first:
            yield slice(first, index)
            first, used = index, 0
        used += width
    yield slice(first, None)
