"""HTML in which text is escaped unless it was built here."""

import base64
import html
from collections.abc import Iterable
from typing import Any

_STYLE = """
:root { color-scheme: light; font: 16px/1.5 system-ui, sans-serif; color: #1c2330; }
body { margin: 0 auto; max-width: 68rem; padding: 1rem; background: #fff; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; margin: .3rem 0; } h2 { font-size: 1.15rem; margin: 1.6rem 0 .5rem; }
p, ul { margin: .4rem 0; } .quiet, figcaption { color: #525c6b; font-size: .9rem; }
.note { border-left: 4px solid; border-radius: 4px; padding: .5rem .8rem; margin: .5rem 0; }
.bad { border-color: #b45309; background: #fff7e8; }
.good { border-color: #15803d; background: #effaf2; }
.grid { display: grid; gap: 1rem;
  grid-template-columns: repeat(auto-fill, minmax(min(19rem, 100%), 1fr)); }
.grid.small { gap: .6rem; grid-template-columns: repeat(auto-fill, minmax(9rem, 1fr)); }
.facts { display: flex; flex-wrap: wrap; gap: .5rem 2rem; margin: .8rem 0; }
.facts b { display: block; font-size: 1.3rem; }
figure { margin: 0; } svg, img { display: block; max-width: 100%; height: auto; }
svg { width: 100%; }
svg text { font-size: 11px; fill: #525c6b; } figcaption b { color: #1c2330; }
.key { display: inline-block; margin-right: .8rem; }
.key i { display: inline-block; width: .8rem; height: .8rem; margin-right: .3rem; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; overflow-wrap: normal; }
th, td { padding: .25rem 1rem .25rem 0; text-align: left; border-bottom: 1px solid #e1e5eb; }
pre { background: #f4f6f8; padding: .7rem; border-radius: 4px; white-space: pre-wrap; }
"""


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: Any, **attributes: Any) -> Markup:
    """Children may be text, `Markup`, None or lists of those. `class_` stands for `class`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    closing = "" if name in ("img", "meta") else f"{joined(children)}</{name}>"
    return Markup(f"<{name}{written}>{closing}")


def joined(children: Any) -> Markup:
    if isinstance(children, Markup):
        return children
    if isinstance(children, Iterable) and not isinstance(children, str):
        return Markup("".join(map(joined, children)))
    return Markup("" if children is None else html.escape(str(children)))


def number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def picture(data: bytes, kind: str, description: str) -> Markup:
    return tag(
        "img", src=f"data:image/{kind};base64,{base64.b64encode(data).decode()}", alt=description
    )


def facts(pairs: Iterable[tuple[str, str]]) -> Markup:
    shown = [
        tag("div", tag("b", value), tag("span", name, class_="quiet")) for name, value in pairs
    ]
    return tag("div", shown, class_="facts")


def notes(problems: list[str], otherwise: str) -> Markup:
    return joined(
        [tag("p", problem, class_="note bad") for problem in problems]
        or tag("p", otherwise, class_="note good")
    )


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> Markup:
    lines = [tag("tr", [tag("td", cell) for cell in row]) for row in rows]
    return tag(
        "div", tag("table", tag("tr", [tag("th", x) for x in header]), lines), class_="scroll"
    )


def section(title: str, figures: Iterable[Any], *, small: bool = False, lead: Any = None) -> Markup:
    """Nothing, if there are no figures."""
    figures = [figure for figure in figures if figure]
    grid = tag("div", figures, class_="grid small" if small else "grid")
    return joined(
        [tag("h2", title), lead and tag("p", lead, class_="quiet"), grid] if figures else []
    )


def page(title: str, *body: Any) -> str:
    """One file that needs no other, and in which no script can run."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", Markup(_STYLE)),
    ]
    return "<!doctype html>" + tag(
        "html", tag("head", head), tag("body", tag("h1", title), body), lang="en"
    )
