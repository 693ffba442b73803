"""Installs each peer, whose versions conflict with ours, into an environment of its own."""

import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
_PACKAGES = {
    "imitation": (
        *("imitation==1.0.1", "torch==2.13.0", "mujoco==3.6.0", "envpool==1.2.5"),
        *("imageio", "setuptools<81"),
    ),
    "lerobot": ("lerobot==0.4.4", "gym-pusht==0.1.8", "pymunk<7"),
}


def install(peer: str) -> Path:
    """Returns the Python of the environment, which is .venv-PEER in the project's root."""
    python = Path(__file__).parents[2] / f".venv-{peer}/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES[peer]], check=True)
    return python
