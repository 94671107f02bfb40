"""Small tables, as plain text and as HTML."""

import dataclasses
import html
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import numpy as np

from .tracing import is_tracer

_MAX_LISTED = 8


def text(value: Any) -> str:
    """A value as it should read in a table."""
    if isinstance(value, str):
        return value
    if is_tracer(value) or not (eqx.is_array(value) or isinstance(value, float)):
        return repr(value)
    array = np.asarray(value)
    if array.size > _MAX_LISTED:
        return f"<array of shape {array.shape}>"
    if array.ndim:
        return f"[{', '.join(map(text, array))}]"
    return f"{array.item():.6g}" if array.dtype.kind == "f" else str(array)


@dataclasses.dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __str__(self) -> str:
        columns = []
        for cells in zip(self.header, *self.rows, strict=True):
            words = [text(cell) for cell in cells]
            align = str.ljust if all(isinstance(cell, str) for cell in cells) else str.rjust
            columns.append([align(word, max(map(len, words))) for word in words])
        return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))

    def html(self, caption: str = "") -> str:
        def row(cells: Sequence[Any], tag: str) -> str:
            inner = "".join(f"<{tag}>{html.escape(text(cell))}</{tag}>" for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(row(cells, "td") for cells in self.rows)
        return (
            f"<table><caption>{html.escape(caption)}</caption>"
            f"<thead>{row(self.header, 'th')}</thead><tbody>{body}</tbody></table>"
        )
