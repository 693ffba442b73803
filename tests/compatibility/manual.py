"""Stores the programs, commands and names that a release's documentation shows.

    python tests/compatibility/manual.py COMMIT NAME

writes releases/NAME/manual.json beside this file.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
_NOT_FOR_USERS = ("api.md", "development.md", "grid.md", "results.md")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=HERE.parents[1], text=True)


def manual(commit):
    paths = git("ls-tree", "-r", "--name-only", commit, "README.md", "docs", "examples").split()
    pages = {
        Path(path).stem: git("show", f"{commit}:{path}")
        for path in paths
        if path.endswith(".md") and not path.endswith(_NOT_FOR_USERS)
    }
    blocks = {
        name: re.findall(r"^```(\w*)\n(.*?)^```", text, re.S | re.M) for name, text in pages.items()
    }
    shown = "".join(text for page in blocks.values() for _, text in page)
    used = {Path(path).stem for path in paths if path in shown and path.startswith("examples/")}
    table = pages["configuration"].partition("## `tfgail.train`")[2].partition("\n#")[0]
    settings = "".join(re.findall(r"^\| (`.*?) \|", table, re.M))
    prose = "\n".join(x for name, x in pages.items() if name != "coming-from")
    return {
        "blocks": {name: page for name, page in blocks.items() if page},
        "files": {x: git("show", f"{commit}:{x}") for x in paths if Path(x).stem in used},
        "gin": " ".join(
            sorted(
                {f"tfgail.train.{name}" for name in re.findall(r"`(\w+)`", settings)}
                | set(re.findall(r"\btfgail\.(?:train|[A-Z]\w+)\.[a-z_]+\b", prose))
            )
        ),
        "flags": " ".join(sorted(set(re.findall(r"`(?:tfgail [^`]*)?(--[a-z_]+)[ `]", prose)))),
        "presets": " ".join(sorted(set(re.findall(r"`([\w/]+\.gin)`", pages["configuration"])))),
    }


if __name__ == "__main__":
    commit, name = sys.argv[1:]
    (HERE / "releases" / name / "manual.json").write_text(json.dumps(manual(commit), indent=1))
