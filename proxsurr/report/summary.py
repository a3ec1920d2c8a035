"""The summary that stacks tables. Import it where it is used, since statsmodels loads slowly."""

from collections.abc import Sequence
from typing import Any

from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

from proxsurr.report.table import Table


class _SummaryTable(Table, SimpleTable):
    """A table that also has the rows and `data` that users of `Summary.tables` expect."""

    def __init__(self, table: Table) -> None:
        self.layout, self.tidy = table.layout, table.tidy
        layout = table.layout
        SimpleTable.__init__(
            self, layout.padded or [[""]], list(layout.header) or None, title=layout.title
        )

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.as_text())  # IPython would otherwise print a list.


class Summary(summary.Summary):
    """A statsmodels `Summary` whose text fits 80 columns and whose markup is escaped."""

    def __init__(self, tables: Sequence[Table]) -> None:
        super().__init__()
        self.tables: list[Table] = [_SummaryTable(table) for table in tables]

    def as_text(self) -> str:
        """Render as plain text."""
        return "\n\n".join(table.as_text() for table in self._all())

    def as_latex(self) -> str:
        """Render as LaTeX. It needs the booktabs package."""
        return "\n\n".join(table._repr_latex_() for table in self._all())

    def as_html(self) -> str:
        """Render as HTML."""
        return "\n".join(table.as_html() for table in self._all())

    def as_csv(self) -> str:
        """Render as CSV."""
        return "\n".join(table.as_csv() for table in self._all())

    def __repr__(self) -> str:
        return self.as_text()

    def _all(self) -> list[Table]:
        extra = [Table([], [], notes=self.extra_txt.splitlines())] if self.extra_txt else []
        return self.tables + extra
