"""Imitation learning for TF-Agents.

The names in `__all__` are the public interface; every submodule but `tfgail.config` is
private. They load on first use, so that `tfgail --help` does not wait for TensorFlow.
"""

import lazy_loader

# The names and their modules are listed once, in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
