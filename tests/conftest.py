import gc
import os
import subprocess
import sys
import tempfile
from functools import partial

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Two test processes share the cores.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As the commands do
# Compiling takes longer than running, at the tests' sizes.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true"
)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# The key that signs runs is made here, and not in the home folder.
_DATA_HOME = tempfile.TemporaryDirectory()
os.environ["XDG_DATA_HOME"] = _DATA_HOME.name
os.environ["TFGAIL_CACHE_DIR"] = os.path.join(_DATA_HOME.name, "cache")  # Decoded frames

import gin
import psutil
import pytest
import tensorflow as tf
from hypothesis import settings
from tensorflow.python.framework import ops

# For MirroredStrategy. It must come before TensorFlow's first operation.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)

from benchmarks.quality import hosts
from tests import slow
from tests.helpers import ROOT
from tfgail.cli import demos, main, roles, runs, serve, train
from tfgail.core.errors import LOGGER

gc.freeze()  # Rescanning TensorFlow's objects slows tracing.
gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
SLOW = set(slow.LIST.read_text().split())


def pytest_itemcollected(item):
    file = item.nodeid.partition("::")[0]
    if SLOW & {file, f"{file}::{item.originalname}"}:
        item.add_marker(pytest.mark.slow)


_collected_at = [0]


def pytest_runtest_setup():
    """Frees earlier tests' graphs, which are cycles that the collector would seldom reach."""
    if psutil.Process().memory_info().rss > _collected_at[0] + 400e6:
        gc.collect()
        gc.freeze()  # What TensorFlow never frees need not be scanned again.
        _collected_at[0] = psutil.Process().memory_info().rss


@pytest.fixture(autouse=True)
def _seeded():
    gin.clear_config()
    tf.keras.utils.set_random_seed(0)


@pytest.fixture(scope="module")
def plain_graphs():
    """Builds graphs without Grappler or stack traces, which take a quarter of a short run.

    It is for files of many short runs. The others, and every subprocess, build them as users do.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ops, "_create_c_op", partial(ops._create_c_op, extract_traceback=False))
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
        yield
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


@pytest.fixture
def shared_data():
    """The folder of public demonstrations, which is not part of the project."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public demonstrations are not beside the project")
    return folder


@pytest.fixture
def namespaces():
    try:
        with hosts.network(2):
            pass
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("cannot make network namespaces")


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Runs `tfgail` in this process and in `tmp_path`. Returns its output, or its one error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LOGGER, "handlers", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(main.interrupts, "install_handlers", lambda: None)
    monkeypatch.setattr(main.watchdog, "exit_if_stuck", lambda _: None)
    for module in (demos, roles, runs, serve, train):
        monkeypatch.setattr(module, "quiet_start", lambda **_: None)

    def run(*arguments, status=0):
        capsys.readouterr()
        found = main.main([str(argument) for argument in arguments])
        said = capsys.readouterr()
        assert found == status, said.err
        return said.err if status else said.out

    return run
