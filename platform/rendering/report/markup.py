"""Tables in Markdown and LaTeX. Whatever a name holds stays text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import product

from shiftlab.core.text import printable
from shiftlab.rendering.report.tables import Cell, ReportTable

LATEX_COLUMNS, LATEX_ROWS, LATEX_WIDTH = 6, 36, 76
"""A larger table is set as several, so that each fits a page. The width counts characters."""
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


def markdown(sheet: ReportTable) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def shown(cell: Cell) -> str:
        return f"**{in_markdown(cell.text)}**" if cell.best else in_markdown(cell.text)

    lines = [line(list(map(in_markdown, sheet.header))), "|---|" + "--:|" * (len(sheet.header) - 1)]
    lines += [line([in_markdown(label), *map(shown, cells)]) for label, cells in sheet.rows]
    lines += [line([f"*{label}*", *map(shown, cells)]) for label, cells in sheet.totals]
    return (
        f"### {in_markdown(sheet.title)}\n\n"
        + "\n".join(lines)
        + f"\n\n{in_markdown(sheet.note)}\n"
    )


def in_markdown(text: str) -> str:
    r"""Escape what Markdown or HTML would take as markup.

    >>> print(in_markdown("<b>a_b|c"))
    &lt;b&gt;a\_b\|c
    """
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"[\\`*_\[\]|~$#]", r"\\\g<0>", text)


def latex(sheet: ReportTable) -> str:
    """Return floats that need the package booktabs."""

    def line(label: str, cells: Sequence[Cell]) -> str:
        texts = (rf"\textbf{{{in_latex(c.text)}}}" if c.best else in_latex(c.text) for c in cells)
        return " & ".join([in_latex(label), *texts]) + r" \\"

    tables: list[str] = []
    for columns, first in product(_pages(sheet), range(0, len(sheet.rows), LATEX_ROWS)):
        names = list(map(Cell, sheet.header[1:][columns]))
        totals = sheet.totals if first + LATEX_ROWS >= len(sheet.rows) else ()
        caption = f"{sheet.title}, continued." if tables else f"{sheet.title}. {sheet.note}"
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{4pt}",
            rf"\caption{{{in_latex(caption)}}}",
            rf"\begin{{tabular}}{{l{'r' * len(names)}}}",
            r"\toprule",
            line(sheet.header[0], names),
            r"\midrule",
            *(line(label, cells[columns]) for label, cells in sheet.rows[first:][:LATEX_ROWS]),
            *[r"\midrule"] * bool(totals),
            *(line(label, cells[columns]) for label, cells in totals),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
        tables.append("\n".join(lines) + "\n")
    return "\n".join(tables)


def in_latex(text: str) -> str:
    r"""Write what pdfLaTeX has no glyph for as its code point.

    >>> print(in_latex("a_b&c α é 駅"))
    a\_b\&c $\alpha$ é U+99C5
    """

    def written(char: str) -> str:
        if char in _GREEK:
            name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
            return f"$\\{name.capitalize() if char.isupper() else name}$"
        parts = unicodedata.normalize("NFD", char)
        known = parts[0].isascii() and ord(char) < 0x180 and "\N{COMBINING OGONEK}" not in parts
        return _LATEX.get(char) or (char if known or char in "ßæÆœŒøØłŁ°" else f"U+{ord(char):04X}")

    return "".join(map(written, unicodedata.normalize("NFC", printable(text)))).replace(
        "--", "-{}-"
    )


def _pages(sheet: ReportTable) -> Iterator[slice]:
    margin = max(len(label) for label, _ in sheet.rows)
    first = used = 0
    for index, name in enumerate(sheet.header[1:]):
        width = 1 + max(len(name), *(len(cells[index].text) for _, cells in sheet.rows))
        if index > first and (
            index - first == LATEX_COLUMNS or margin + used + width > LATEX_WIDTH
        ):
            yield slice(first, index)
            first, used = index, 0
        used += width
    yield slice(first, None)
