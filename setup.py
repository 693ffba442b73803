"""Packaging. The presets in gin_configs/ ship inside the package."""

from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "mujoco": ["mujoco>=3.3,<3.4", "imageio", "packaging"],
    "box2d": ["box2d==2.3.10"],
    "envpool": ["envpool==1.2.5", "optree<0.16"],
}

setup(
    name="tfgail",
    version="0.1.0",
    description="Imitation learning for TF-Agents: from demonstrations to a SavedModel",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11,<3.12",
    packages=[*find_packages(include=["tfgail", "tfgail.*"]), "tfgail.gin_configs"],
    package_dir={"tfgail.gin_configs": "gin_configs"},
    package_data={"tfgail": ["py.typed"], "tfgail.gin_configs": ["*.gin"]},
    install_requires=[
        "tf-agents[reverb]==0.19.0",
        "tensorflow==2.15.1",
        "tensorflow-probability>=0.23,<0.24",
        "dm-reverb==0.14.0",
        "dm-tree",
        "gin-config>=0.5,<0.6",
        "gymnasium>=1.1,<1.4",
        "numpy<2",
        "tqdm",
        # Later releases conflict with the versions that TF-Agents and TensorBoard need.
        "grpcio<1.75",
        "setuptools<81",
    ],
    extras_require={
        **EXTRAS,
        "all": [package for extra in EXTRAS.values() for package in extra],
        "dev": ["hypothesis", "pytest", "pytest-xdist", "ruff", "wheel"],
    },
    entry_points={"console_scripts": ["tfgail = tfgail.cli.main:main"]},
)
