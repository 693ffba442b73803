"""Silences other packages' start-up messages. Only commands do this; `import tfgail` does not."""

import gc
import logging
import os
import sys
import warnings

from tfgail.core.errors import LOGGER
from tfgail.runtime.muting import muted_stderr


def quiet_start(*, tensorflow: bool = True) -> None:
    """Configures logging and the environment, before anything imports TensorFlow.

    Args:
        tensorflow: Whether to import TensorFlow and the rest of tfgail too.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # TensorFlow turns it on only for the newest processors, but it halves convolutions' time on
    # older ones too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    # NumPy's products are tiny here, and idle BLAS threads spin on cores that the simulator needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    warnings.filterwarnings("ignore", category=SyntaxWarning)
    warnings.filterwarnings("ignore", "pkg_resources is deprecated")

    import absl.logging
    import gym_notices.notices

    gym_notices.notices.notices.clear()
    for logger in (absl.logging.get_absl_logger(), logging.getLogger("tensorflow")):
        logger.addFilter(lambda record: record.levelno >= logging.ERROR)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("tfgail: %(message)s"))
    LOGGER.handlers = [handler]
    LOGGER.propagate = False
    LOGGER.setLevel(logging.INFO)
    if not tensorflow:
        return

    # The libraries' objects live for ever; scanning them again and again costs seconds.
    gc.disable()
    with muted_stderr():
        import tfgail.config  # noqa: F401
    gc.freeze()
    gc.enable()
