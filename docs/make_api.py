"""Writes api.md from the docstrings of the public names. Run: python docs/make_api.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tfgail

PAGE = Path(__file__).with_name("api.md")
_PREAMBLE = """# API reference

`python docs/make_api.py` writes this page from the docstrings. [Python](python.md) shows the
names in use. Inherited members are left out."""


def page() -> str:
    """Returns the text of the page."""
    names = sorted(dir(tfgail), key=str.lower)
    parts = [_PREAMBLE, ", ".join(f"[`{name}`](#{name.lower()})" for name in names)]
    for name in names:
        value = getattr(tfgail, name)
        parts.append(f"## {name}")
        if not (inspect.isclass(value) and issubclass(value, Exception)):
            call = textwrap.fill(_call(f"tfgail.{name}", value), 100, subsequent_indent="    ")
            parts.append(f"```text\n{call}\n```")
        parts += [_markdown(value), *_members(value)]
    return "\n\n".join(parts) + "\n"


def _call(name: str, function: Any) -> str:
    """Returns the signature without annotations, and with dots for defaults that are computed."""
    function = function.__init__ if inspect.isclass(function) else function
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    text = re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", str(inspect.Signature(parameters)))
    return name + re.sub(r"<function \S+ at \w+>|<factory>", "...", text)


def _members(value: Any) -> Iterator[str]:
    """Yields the public methods and properties that a class itself defines and documents."""
    for name, member in vars(value).items() if inspect.isclass(value) else ():
        is_method = inspect.isfunction(member)
        if name[0] != "_" and (is_method or isinstance(member, property)) and member.__doc__:
            yield f"### `{_call(name, member) if is_method else name}`\n\n{_markdown(member)}"


def _markdown(value: Any) -> str:
    """Turns the sections of a docstring into lists."""
    text = re.sub(r"\n {8,}", " ", inspect.cleandoc(value.__doc__))
    text = re.sub(r"^    ([\w*]+): ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^(Args|Attributes|Returns|Raises):\n *", r"**\1**\n\n", text, flags=re.M)
    return re.sub(r"\n +", " ", text)


if __name__ == "__main__":
    PAGE.write_text(page())
