"""Pieces of HTML. Each takes plain text, and escapes it."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape

from matplotlib.figure import Figure

DPI = 140  # sharp on a phone, where a panel fills the width


def paragraphs(*texts: str, kind: str = "") -> str:
    return "".join(f'<p class="{kind}">{escape(text)}</p>' for text in texts if text)


def items(texts: Iterable[str]) -> str:
    return "".join(f"<li>{escape(text)}</li>" for text in texts)


def section(name: str, title: str, *markup: str) -> str:
    """Nothing if it would be empty."""
    return f'<section id="{name}"><h2>{escape(title)}</h2>{"".join(markup)}</section>' * any(markup)


def card(title: str, figure: Figure | None, *texts: str, kind: str = "") -> str:
    caption = f"<figcaption><h3>{escape(title)}</h3>{paragraphs(*texts)}</figcaption>"
    if figure is None:
        return f'<figure class="{kind}">{caption}</figure>'
    figure.savefig(picture := io.BytesIO(), format="png", dpi=DPI)
    encoded = base64.b64encode(picture.getvalue()).decode()
    image = f'<img alt="Plot: {escape(title)}" src="data:image/png;base64,{encoded}">'
    return f'<figure class="{kind}">{caption}{image}</figure>'


def grid(cards: Iterable[str]) -> str:
    """As many side by side as the screen holds."""
    markup = "".join(cards)
    return markup and f'<div class="grid">{markup}</div>'


def plots(figures: Mapping[str, Figure]) -> str:
    return grid(card(title, figure) for title, figure in figures.items())


def table(rows: Sequence[Sequence[str]], header: Sequence[str]) -> str:
    """Without its empty columns. A narrow screen stacks the cells, so each carries its heading."""
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    head = "".join(f"<th>{escape(header[column])}</th>" for column in used)
    body = "".join(
        "<tr>"
        + "".join(f'<td data-heading="{escape(header[n])}">{escape(row[n])}</td>' for n in used)
        + "</tr>"
        for row in rows
    )
    return body and f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
