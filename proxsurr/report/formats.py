"""Write a table's cells in each markup format, escaping all text."""

import csv
import io
import re
from html import escape

from proxsurr.report.latex_text import escaped
from proxsurr.report.layout import Layout
from proxsurr.report.mathematics import written
from proxsurr.report.numbers import Number

_LONG_LABEL = 40
_MISREAD = re.compile(r"\([\d.,]+\)|0\d+|\d+(?:[-/:]\d+)+")  # As negative, unpadded or a date.


def latex(table: Layout, floating: bool) -> str:
    """Write the title, the tabular and the notes, as a float or in place."""
    title = _latex(table.title)
    lines = [r"\begin{table}[htbp]\centering" if floating else r"\begin{center}"]
    if title:
        lines.append(rf"\caption{{{title}}}" if floating else rf"\textbf{{{title}}}\\*")
    if table.rows:  # The box lets the notes take the table's width.
        lines.append(f"\\sbox0{{{tabular(table)}}}\\smallskip\\usebox0\\par\\smallskip")
    if table.notes:
        width = r"\wd0" if table.rows else r"0.9\linewidth"
        lines.append(rf"\begin{{minipage}}{{{width}}}\footnotesize\raggedright")
        lines += ["\\par\n".join(map(_latex, table.notes)), r"\end{minipage}"]
    return "\n".join([*lines, r"\end{table}" if floating else r"\end{center}"])


def tabular(table: Layout) -> str:
    """Write a booktabs tabular."""
    long = any(len(row[0]) > _LONG_LABEL for row in table.rows if len(row) > 1)
    columns = r"p{0.3\linewidth}" if long else "l"
    columns += (r"p{0.6\linewidth}" if table.prose else "r") * (table.columns - 1)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    if table.header:
        lines += [" & ".join(map(_latex, table.header)) + r" \\", r"\midrule"]
    for position, row in enumerate(table.rows):
        if len(row) == 1:
            lines += [r"\addlinespace"] if position else []
            lines.append(rf"\multicolumn{{{table.columns}}}{{l}}{{\textit{{{_latex(row[0])}}}}} \\")
        else:
            lines.append(" & ".join(map(_latex, row)) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _latex(cell: str) -> str:
    if not isinstance(cell, Number):
        return written(cell, escaped, "${}$".format)
    signed = re.sub(r"(?<!e)-", "$-$", escaped(cell).replace("{*}", "*"))
    signed = signed.replace("inf", r"$\infty$").replace("$$", "")
    return re.sub(r"\*+", r"\\rlap{$^{\g<0>}$}", signed)


def html(table: Layout) -> str:
    """Write a table with its own rules, so that it needs no style sheet."""

    def cells(row: list[str], tag: str, style: str = "") -> str:
        sides = ["left"] + ["left" if table.prose else "right"] * (len(row) - 1)
        span = f' colspan="{table.columns}"' if len(row) == 1 else ""
        inner = ""
        for side, cell in zip(sides, row, strict=True):
            wrap = ";white-space:nowrap" if isinstance(cell, Number) else ""
            rules = f"text-align:{side};padding:0.15em 0.7em{style}{wrap}"
            inner += f'<{tag}{span} style="{rules}">{_html(cell)}</{tag}>'
        return f"<tr>{inner}</tr>"

    # The classes stop Jupyter from reading text between dollar signs as mathematics.
    lines = ['<div class="tex2jax_ignore mathjax_ignore" style="margin:1em 0;max-width:46em">']
    if table.title:
        lines.append(
            f'<div style="font-weight:bold;margin-bottom:0.3em">{_html(table.title)}</div>'
        )
    if table.rows:
        rules = "border-top:2px solid;border-bottom:2px solid"
        lines.append(f'<table style="border-collapse:collapse;margin:0;{rules}">')
        if table.header:
            lines.append(f"<thead>{cells(table.header, 'th', ';border-bottom:1px solid')}</thead>")
        body = [
            cells(row, "td", ";font-style:italic" if len(row) == 1 else "") for row in table.rows
        ]
        lines += ["<tbody>", *body, "</tbody></table>"]
    lines += [f'<div style="font-size:0.85em">{_html(note)}</div>' for note in table.notes]
    return "\n".join([*lines, "</div>"])


def _html(cell: str) -> str:
    typeset = r'<span class="tex2jax_process mathjax_process">\({}\)</span>'
    return written(cell, escape, lambda formula: typeset.format(escape(formula)))


def markdown(table: Layout) -> str:
    """Write a pipe table."""
    blocks = [f"**{_markdown(table.title)}**"] if table.title else []
    if table.rows:
        rule = [":--"] + [":--" if table.prose else "--:"] * (table.columns - 1)
        rows = [[_markdown(cell) for cell in table.header or [""] * table.columns], rule]
        for row in table.rows:
            panel = [f"*{_markdown(row[0])}*"] + [""] * (table.columns - 1)
            rows.append(panel if len(row) == 1 else [_markdown(cell) for cell in row])
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    # A note starts a paragraph, where "- " or "1. " would start a list.
    notes = [re.sub(r"^(\d*)([-+=.)])", r"\1\\\2", _markdown(note)) for note in table.notes]
    return "\n\n".join(blocks + notes)


def _markdown(cell: str) -> str:
    return written(cell, _markdown_text, _markdown_formula).strip()


def _markdown_formula(formula: str) -> str:
    """Spell the signs that would end a cell or open a tag."""
    for sign, name in ((r"\|", "Vert"), ("|", "vert"), ("<", "lt"), (">", "gt")):
        formula = formula.replace(sign, rf"\{name}{{}}")
    return f"${formula}$"


def _markdown_text(words: str) -> str:
    text = re.sub(r"[\\`*_\[\]|#]", r"\\\g<0>", escape(words, quote=False))
    return text.replace("$", "&#36;").replace("~", "&#126;")


def spreadsheet(table: Layout) -> str:
    """Write CSV that a spreadsheet shows as written."""
    rows = [[table.title], table.header, *table.rows, *([note] for note in table.notes)]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_inert, row) for row in rows if any(row))
    return buffer.getvalue()


def _inert(cell: str) -> str:
    if isinstance(cell, Number):  # Spreadsheets read "(5.49)" as a negative number.
        return f"'{cell}" if cell.startswith("(") or cell.endswith("*") else cell
    runs = cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if runs or _MISREAD.fullmatch(cell.strip()) else cell
