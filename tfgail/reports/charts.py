"""The geometry of small SVG charts. A plotting library would add seconds to every run."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfgail.reports.markup import number

# Okabe and Ito's palette, whose colours colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 340, 190, 46, 318, 8, 168
_MAX_LABELS = 10
Points = Sequence[tuple[float, float]]


class Shape(NamedTuple):
    """An SVG element."""

    element: str
    attributes: dict[str, Any]
    text: str = ""


class Chart(NamedTuple):
    """What the template draws. The `legend` maps names to colours."""

    title: str
    shapes: list[Shape]
    width: int
    height: int
    subtitle: str = ""
    legend: Mapping[str, str] = {}


def colours_of(names: Sequence[str]) -> dict[str, str]:
    return dict(zip(names, itertools.cycle(_COLOURS), strict=False))


def lines(
    title: str, series: Mapping[str, Points], levels: Mapping[str, float | None] | None = None
) -> Chart | None:
    """Draws each series against the step, and each level as a dashed line, if there are points."""
    known = {name: level for name, level in (levels or {}).items() if level is not None}
    curves = {name: [points] for name, points in series.items() if points}
    return curve_groups(title, curves, known) if curves else None


def curve_groups(
    title: str,
    groups: Mapping[str, Sequence[Points]],
    levels: Mapping[str, float],
    shaded: Sequence[tuple[float, float]] = (),
) -> Chart:
    """Draws the curves of each group in one colour, over a band for each `shaded` range of x."""
    xs, ys = zip(*(x for curves in groups.values() for curve in curves for x in curve), strict=True)
    heights, x_range = [*ys, *levels.values()], (0, max(*xs, 1))
    y_ticks = _ticks(min(heights), max(heights))

    def x_of(x: float) -> float:
        return round(float(np.interp(x, x_range, (_LEFT, _RIGHT))), 1)

    def y_of(y: float) -> float:
        return round(float(np.interp(y, (y_ticks[0], y_ticks[-1]), (_BOTTOM, _TOP))), 1)

    colours = colours_of([*groups, *levels])
    shapes = [_bar(x_of(a), _TOP, x_of(b) - x_of(a), _BOTTOM - _TOP, "#f3d9b1") for a, b in shaded]
    for y in y_ticks:
        shapes.append(_path(f"M{_LEFT} {y_of(y)}H{_RIGHT}", "#e1e5eb", 1))
        shapes.append(_text(_short(y), _LEFT - 5, y_of(y) + 4, "end"))
    for x in (x for x in _ticks(0, max(xs)) if 0 <= x <= x_range[1]):
        shapes.append(_text(_short(x), x_of(x), _HEIGHT - 6, "middle"))
    for name, curves in groups.items():
        paths = ("L".join(f"{x_of(x)} {y_of(y)}" for x, y in [c[0], *c]) for c in curves)
        shapes.append(_path("M" + "M".join(paths), colours[name], 2))
    for name, level in levels.items():
        shapes.append(_path(f"M{_LEFT} {y_of(level)}H{_RIGHT}", colours[name], 2, dashes="5 4"))
    return Chart(title, shapes, _WIDTH, _HEIGHT, "by step", colours if len(colours) > 1 else {})


def histogram(
    title: str,
    low: float,
    high: float,
    fractions: Sequence[Sequence[float]],
    words: Sequence[str] = (),
) -> Chart:
    """Draws each row of `fractions` over equal bins from `low` to `high`.

    With one bin for each whole number, they are separate bars, which `words` may label.
    """
    width, height, bins = 160, 56, len(fractions[0])
    tallest, shapes, pitch = max(map(max, fractions)) or 1, [], width / bins
    is_discrete = bins == high - low + 1
    for side, (colour, row) in enumerate(zip(_COLOURS, fractions, strict=False)):
        tops = [round(height * (1 - fraction / tallest) + 1, 1) for fraction in row]
        if is_discrete:
            bar = 0.8 * pitch / len(fractions)
            shapes += [
                _bar((index + 0.1) * pitch + side * bar, top, bar, height + 1 - top, colour)
                for index, top in enumerate(tops)
            ]
        else:
            steps = "".join(f"V{top}H{pitch * (index + 1):.1f}" for index, top in enumerate(tops))
            style = {"fill": colour, "fill-opacity": 0.35, "stroke": colour}
            shapes.append(Shape("path", {"d": f"M0 {height + 1}{steps}V{height + 1}Z", **style}))
    if is_discrete and bins <= _MAX_LABELS:
        for index, value in enumerate(range(int(low), int(high) + 1)):
            label = words[value] if 0 <= value < len(words) else str(value)
            x = round((index + 0.5) * pitch, 1)
            shapes.append(_text(label[: max(int(pitch / 6), 2)], x, height + 15, "middle"))
    else:
        shapes += [
            _text(_short(low), 0, height + 15),
            _text(_short(high), width, height + 15, "end"),
        ]
    return Chart(title, shapes, width, height + 18)


def bars(title: str, values: Mapping[str, float], unit: str) -> Chart:
    """Draws a horizontal bar for each value, with the greatest first."""
    ordered, shapes = sorted(values.items(), key=lambda item: -item[1]), []
    for row, (name, value) in enumerate(ordered):
        length, y = round(190 * value / (ordered[0][1] or 1), 1), 20 * row
        shapes.append(_text(name, 84, y + 13, "end"))
        shapes.append(_bar(90, y + 2, length, 14, _COLOURS[0]))
        shapes.append(_text(f"{value:.1f} {unit}", 95 + length, y + 13))
    return Chart(title, shapes, _WIDTH, 20 * len(ordered))


def _text(text: str, x: float, y: float, anchor: str = "start") -> Shape:
    return Shape("text", {"x": x, "y": y, "text-anchor": anchor}, text)


def _bar(x: float, y: float, width: float, height: float, colour: str) -> Shape:
    sizes = {"x": x, "y": y, "width": width, "height": height}
    return Shape("rect", {name: round(size, 1) for name, size in sizes.items()} | {"fill": colour})


def _path(path: str, colour: str, width: int, dashes: str | None = None) -> Shape:
    stroke = {"width": width, "linecap": "round", "linejoin": "round", "dasharray": dashes}
    style = {f"stroke-{name}": value for name, value in stroke.items()}
    return Shape("path", {"d": path, "stroke": colour, "fill": "none", **style})


def _ticks(low: float, high: float) -> list[float]:
    """Returns round numbers that enclose the range."""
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
