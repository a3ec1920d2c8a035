"""A table's cells, and their layout as plain text."""

import re
import unicodedata
from itertools import zip_longest
from typing import NamedTuple

_NOTE_WIDTH = 78
_STUB_WIDTH = 12
_GAP = 2


class Layout(NamedTuple):
    """Cells as strings. A row of one cell heads a panel. `prose` cells are left-aligned text."""

    header: list[str]
    rows: list[list[str]]
    title: str
    notes: list[str]
    width: int | None
    prose: bool

    @property
    def columns(self) -> int:
        """The number of columns."""
        return max(map(len, [self.header, *self.rows]))

    @property
    def padded(self) -> list[list[str]]:
        """The rows, all of one length."""
        return [row + [""] * (self.columns - len(row)) for row in self.rows]


def text(table: Layout) -> str:
    """Draw the table as Stata does. No name is cut or broken: a long one gets its own line."""
    widths = _column_widths(table) if table.rows else []
    total = sum(widths) + _GAP * len(widths) if widths else _NOTE_WIDTH
    prose_width = table.width or max(min(total, _NOTE_WIDTH), 60)
    lines = _wrap(table.title, prose_width) if table.title else []
    if table.rows:
        lines.append("-" * total)
        if table.header:
            lines += _draw(table.header, widths, table.prose)
            lines.append("-" * (widths[0] + 1) + "+" + "-" * (total - widths[0] - 2))
        for row in table.rows:
            lines += [row[0]] if len(row) == 1 else _draw(row, widths, table.prose)
        lines.append("-" * total)
    lines += [line for note in table.notes for line in _wrap(note, prose_width)]
    return "\n".join(line.rstrip() for line in lines)


def _column_widths(table: Layout) -> list[int]:
    body = [row for row in table.rows if len(row) > 1]
    columns = list(zip(*body, *filter(None, [table.header]), strict=True))
    widths = [max(map(_width, column)) for column in columns]
    if table.width is None:
        return widths
    room = table.width - _GAP * len(widths)
    narrowest = [min(widths[0], _STUB_WIDTH)]
    for column, width in zip(columns[1:], widths[1:], strict=True):
        # Prose is in the last column, where a long name can run over the edge.
        words = [] if table.prose else [word for cell in column for word in _words(cell)]
        narrowest.append(max([min(width, 9), *(_width(word.strip()) for word in words)]))
    if table.prose:
        narrowest[0] = widths[0]
    while sum(widths) > room and widths != narrowest:
        shrinkable = [i for i in range(len(widths)) if widths[i] > narrowest[i]]
        widths[max(shrinkable, key=widths.__getitem__)] -= 1
    widths[0] += max(min(room - sum(widths), 13 - widths[0]), 0)
    growing = [len(widths) - 1] if table.prose else list(range(1, len(widths)))
    while sum(widths) < room:
        widths[min(growing, key=widths.__getitem__)] += 1
    return widths


def _draw(row: list[str], widths: list[int], prose: bool) -> list[str]:
    name, lines = row[0], []
    if _width(name) > widths[0]:
        name, lines = "", [name]
    cells = zip(row[1:], widths[1:], strict=True)
    wrapped = [[name], *(_wrap(cell, width, listing=prose) for cell, width in cells)]
    for pieces in zip_longest(*wrapped, fillvalue=""):
        gaps = [" " * (width - _width(piece)) for piece, width in zip(pieces, widths, strict=True)]
        stub = pieces[0] + gaps[0]
        rest = [p + gap if prose else gap + p for p, gap in zip(pieces[1:], gaps[1:], strict=True)]
        lines.append(f"{stub} |" + "".join(" " * _GAP + cell for cell in rest))
    return lines


def _wrap(cell: str, width: int, listing: bool = False) -> list[str]:
    """Wrap by display width, which `textwrap` does not know. A `listing` keeps its items whole."""
    lines = [""]
    for item in _items(_words(cell)) if listing else [[word] for word in _words(cell)]:
        whole = "".join(item)
        for unit in [whole] if _width(whole.strip()) <= width else item:
            if lines[-1] and _width(lines[-1] + unit) > width:
                lines.append("")
            lines[-1] += unit if lines[-1] else unit.lstrip()
    return lines


def _words(cell: str) -> list[str]:
    """Split before spaces, but not within a name such as "I(2 * x)" or "arm[T.high dose]"."""
    words: list[str] = []
    for word in re.findall(r"\s*\S+", cell):
        if words and _is_open(words[-1]):
            words[-1] += word
        else:
            words.append(word)
    return words


def _is_open(word: str) -> bool:
    unclosed = len(re.findall(r"[(\[]", word)) > len(re.findall(r"[)\]]", word))
    return unclosed and re.search(r"\w[(\[]", word) is not None


def _items(words: list[str]) -> list[list[str]]:
    """Group words into the items of a list or of a sum, each of which may be one name."""
    items: list[list[str]] = [[]]
    for word in words:
        items[-1].append(word)
        if word.endswith((",", " +")):
            items.append([])
    return items


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    return sum(
        0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF")
        for c in cell
    )
