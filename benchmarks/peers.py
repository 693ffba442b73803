"""Installs each peer, whose versions conflict with ours, into an environment of its own."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parents[1] / ".venv-imitation"
IMITATION = (
    *("imitation==1.0.1", "torch==2.13.0", "mujoco==3.6.0", "envpool==1.2.5"),
    *("imageio", "setuptools<81"),
)
LEROBOT = ("lerobot==0.4.4", "gym-pusht==0.1.8", "pymunk<7")


def install(folder: Path, packages: Sequence[str] = IMITATION) -> Path:
    """Returns its Python."""
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def last_line(*command: Any) -> dict[str, Any]:
    """Runs a command, and returns the JSON on the last line that it prints."""
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])
