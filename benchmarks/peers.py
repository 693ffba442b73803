"""Installs `imitation`, whose versions conflict with ours, into an environment of its own."""

import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[1] / ".venv-imitation"
_PACKAGES = (
    *("imitation==1.0.1", "torch==2.13.0", "mujoco==3.3.0", "box2d==2.3.10"),
    *("imageio", "setuptools<81"),
)


def install(folder: Path) -> Path:
    """Returns its Python."""
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
    return python
