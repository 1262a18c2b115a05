"""Rows that need no library, and become a data frame where there is one."""

from collections.abc import Iterable
from html import escape
from typing import Any

Row = dict[str, Any]
_SHOWN_ROWS = 20


class Table(list[Row]):
    """A list of rows. Each is a dict with all of `columns`, and `None` where it has no value."""

    def __init__(self, rows: Iterable[Row] = (), columns: Iterable[str] = ()) -> None:
        """`columns` come first, and are there even without a row."""
        rows = list(rows)
        self.columns = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
        super().__init__({name: row.get(name) for name in self.columns} for row in rows)

    def to_dict(self) -> dict[str, list[Any]]:
        """Gives each column as a list."""
        return {name: [row[name] for row in self] for name in self.columns}

    def to_pandas(self) -> Any:
        """Gives a `pandas.DataFrame`. pandas must be installed."""
        import pandas

        return pandas.DataFrame(self.to_dict())

    def to_polars(self) -> Any:
        """Gives a `polars.DataFrame`. Polars must be installed."""
        import polars

        # A counter's column can hold whole numbers and fractions.
        return polars.DataFrame(self.to_dict(), strict=False)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Iterable[object]) -> str:
            texts = ("" if cell is None else escape(str(cell)) for cell in cells)
            return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in texts) + "</tr>"

        rows = [line("td", row.values()) for row in self[:_SHOWN_ROWS]]
        caption = f"<p>{len(rows)} of {len(self)} rows</p>"
        return f"<table>{line('th', self.columns)}{''.join(rows)}</table>{caption}"
