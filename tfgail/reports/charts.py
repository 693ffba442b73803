"""Small SVG charts. A plotting library would take seconds of every run to draw them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfgail.reports.markup import Markup, number, tag

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 340, 190, 46, 318, 8, 168
Points = Sequence[tuple[float, float]]


def lines(
    title: str, series: Mapping[str, Points], levels: Mapping[str, float | None] | None = None
) -> Markup | None:
    """Each series against the step, and each level as a dashed line."""
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    flat = {name: level for name, level in (levels or {}).items() if level is not None}
    xs, ys = zip(*itertools.chain(*series.values()), strict=True)
    across, up = (
        _ticks(0, max(xs)),
        _ticks(min(*ys, *flat.values(), ys[0]), max(*ys, *flat.values(), ys[0])),
    )
    x_range = 0, max(*xs, 1)

    def x_of(x: float) -> float:
        return round(float(np.interp(x, x_range, (_LEFT, _RIGHT))), 1)

    def y_of(y: float) -> float:
        return round(float(np.interp(y, (up[0], up[-1]), (_BOTTOM, _TOP))), 1)

    shapes = []
    for y in up:
        shapes.append(tag("path", d=f"M{_LEFT} {y_of(y)}H{_RIGHT}", stroke="#e1e5eb"))
        shapes.append(tag("text", _short(y), x=_LEFT - 5, y=y_of(y) + 4, text_anchor="end"))
    for x in (x for x in across if 0 <= x <= x_range[1]):
        shapes.append(tag("text", _short(x), x=x_of(x), y=_HEIGHT - 6, text_anchor="middle"))
    colours = dict(zip([*series, *flat], itertools.cycle(_COLOURS), strict=False))
    for name, points in series.items():
        path = "M" + "L".join(f"{x_of(x)} {y_of(y)}" for x, y in [points[0], *points])
        style = {"stroke_width": 2, "stroke_linecap": "round", "stroke_linejoin": "round"}
        shapes.append(tag("path", d=path, stroke=colours[name], fill="none", **style))
    for name, level in flat.items():
        path = f"M{_LEFT} {y_of(level)}H{_RIGHT}"
        shapes.append(
            tag("path", d=path, stroke=colours[name], stroke_width=2, stroke_dasharray="5 4")
        )
    caption = [
        tag("b", title),
        " by step",
        tag("div", legend(list(colours)) if len(colours) > 1 else None),
    ]
    return _figure(title, caption, shapes, _WIDTH, _HEIGHT)


def histogram(title: str, low: float, high: float, shares: Sequence[Sequence[float]]) -> Markup:
    """Each of `shares` over equal bins from `low` to `high`, in the order of the colours."""
    width, height = 160, 56
    tallest, shapes = max(map(max, shares)) or 1, []
    for colour, row in zip(_COLOURS, shares, strict=False):
        steps = "".join(
            f"V{height * (1 - share / tallest) + 1:.1f}H{width * (index + 1) / len(row):.1f}"
            for index, share in enumerate(row)
        )
        outline = f"M0 {height + 1}{steps}V{height + 1}Z"
        shapes.append(tag("path", d=outline, fill=colour, fill_opacity=0.35, stroke=colour))
    shapes.append(tag("text", _short(low), x=0, y=height + 15))
    shapes.append(tag("text", _short(high), x=width, y=height + 15, text_anchor="end"))
    return _figure(title, title, shapes, width, height + 18)


def bars(title: str, values: Mapping[str, float], unit: str) -> Markup:
    ordered, shapes = sorted(values.items(), key=lambda item: -item[1]), []
    for row, (name, value) in enumerate(ordered):
        length, y = 190 * value / (ordered[0][1] or 1), 20 * row
        shapes.append(tag("text", name, x=84, y=y + 13, text_anchor="end"))
        shapes.append(
            tag("rect", x=90, y=y + 2, width=f"{length:.1f}", height=14, fill=_COLOURS[0])
        )
        shapes.append(tag("text", f"{value:.1f} {unit}", x=f"{95 + length:.1f}", y=y + 13))
    return _figure(title, tag("b", title), shapes, _WIDTH, 20 * len(ordered))


def legend(names: Sequence[str]) -> list[Markup]:
    return [
        tag("span", tag("i", style=f"background:{colour}"), name, class_="key")
        for name, colour in zip(names, itertools.cycle(_COLOURS), strict=False)
    ]


def _figure(title: str, caption: Any, shapes: list[Markup], width: int, height: int) -> Markup:
    image = tag("svg", shapes, viewBox=f"0 0 {width} {height}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", caption), image)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) / 10 or 1), high + (abs(high) / 10 or 1)
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= (high - low) / 5)
    return [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e6 if suffix == 'M' else 1e3):.4g}{suffix}"
    return number(float(f"{value:.3g}") if abs(value) < 100 else round(value))
