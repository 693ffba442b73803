"""Markdown tables, as the docs show them."""

from collections.abc import Iterable, Mapping, Sequence

from benchmarks.harness.record import Figures


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = header, ["---"] * len(header), *rows
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def by_seed(found: Mapping[int, Figures], name: str, form: str = "") -> str:
    """Returns a cell with one figure of every seed that has it."""
    return ", ".join(format(x[name], form) for x in found.values() if x.get(name) is not None)
