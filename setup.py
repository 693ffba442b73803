"""Packaging. The presets in gin_configs/ ship inside the package."""

import runpy
from pathlib import Path

from setuptools import find_packages, setup

# Reverb has no other build.
LINUX_X86 = "sys_platform == 'linux' and platform_machine == 'x86_64'"
EXTRAS = {
    # This is the MuJoCo inside that EnvPool, so training and evaluation share their physics.
    "mujoco": ["mujoco>=3.6,<3.7", "gymnasium-robotics>=1.4,<1.5", "imageio", "packaging"],
    "box2d": ["box2d==2.3.10; platform_machine != 'aarch64'"],  # It has no build for Linux on ARM.
    "envpool": ["envpool==1.2.5", "optree<0.16"],
    "minigrid": ["minigrid==3.3.0"],
    "data": [
        "av>=18,<19",
        "imagecodecs",
        "openpyxl>=3.1,<4",
        "zarr>=2.18,<3",  # Version 3 conflicts with TF-Agents' typing-extensions.
        "tensorflow-datasets==4.9.10",
        # Without these caps, pip spends minutes looking for versions that suit TensorFlow.
        "tensorflow-metadata<1.18",
        "googleapis-common-protos<1.75.1",
    ],
    "ros": ["rosbags>=0.11.9,<0.12"],
    "serve": ["msgpack", "websockets>=17.4"],
    "text": [
        "huggingface-hub",
        "onnxruntime",
        "tokenizers>=0.23,<0.24",
        "anyio<4.15",
        "typer<0.29",
    ],
    "vision": ["huggingface-hub", "safetensors", "anyio<4.15", "typer<0.29"],
    "onnx": ["onnx<1.18", "onnxruntime", "tf2onnx>=1.17,<1.18"],
    "video": ["av>=18,<19", "imageio"],
}

setup(
    name="tfgail",
    version=runpy.run_path(str(Path(__file__).with_name("tfgail") / "core/version.py"))[
        "__version__"
    ],
    description="Imitation learning for TF-Agents: from demonstrations to a SavedModel",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.11,<3.12",
    packages=[*find_packages(include=["tfgail", "tfgail.*"]), "tfgail.gin_configs"],
    package_dir={"tfgail.gin_configs": "gin_configs"},
    package_data={
        "tfgail": ["py.typed", "*.pyi", "reports/templates/*"],
        "tfgail.gin_configs": ["*.gin", "tasks/*.gin"],
    },
    install_requires=[
        "tf-agents==0.19.0",
        f"tf-agents[reverb]==0.19.0; {LINUX_X86}",
        "tensorflow==2.15.1",
        "tensorflow-probability>=0.23,<0.24",
        "beautifulsoup4",  # For UnicodeDammit, which decodes text tables.
        "charset-normalizer",
        "cloudpickle",
        f"dm-reverb==0.14.0; {LINUX_X86}",
        "dm-tree",
        "filelock",
        "gin-config>=0.5,<0.6",
        "gymnasium>=1.1,<1.4",
        "h5py",
        "jinja2>=3.1",
        "lazy-loader",
        "numpy<2",
        "pillow",
        "psutil",
        "pyarrow<=25.0.1",
        "scipy>=1.15",
        "tqdm",
        # Later releases conflict with the versions that TF-Agents and TensorBoard need.
        "grpcio<1.75",
        "setuptools<81",
    ],
    extras_require={
        **EXTRAS,
        "all": [package for extra in EXTRAS.values() for package in extra],
        "dev": [
            "hypothesis",
            "matplotlib",
            "minari==0.5.3",
            "openpi-client",
            "typer<0.29",
            "pytest",
            "pytest-xdist",
            "ruff",
            "wheel",
            # What gym-pusht needs. It conflicts with TF-Agents' pygame, so .ci/run adds it alone.
            "opencv-python-headless<4.12",
            "pymunk<7",
            "shapely",
        ],
    },
    entry_points={"console_scripts": ["tfgail = tfgail.cli.main:main"]},
)
