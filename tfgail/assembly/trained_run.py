"""What `tfgail.train` and `tfgail.load_run` return."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tf_agents.agents.tf_agent import TFAgent
from tf_agents.policies.py_policy import PyPolicy

from tfgail.export.exported_py_policy import ExportedPyPolicy
from tfgail.export.served import ServedPolicy
from tfgail.training.run_folder import RunFolder


class TrainedRun:
    """A run that has exported a policy.

    Args:
        folder: The run folder.
        summary: The content of summary.json.
        make_agent: Returns the agent with the weights of the export that it is given.

    Attributes:
        summary: The dict of summary.json. It is empty on a worker that is not the chief.
        root_dir: The run folder's path.
    """

    def __init__(
        self,
        folder: RunFolder,
        summary: dict[str, Any],
        make_agent: Callable[[ServedPolicy], TFAgent],
    ) -> None:
        self.summary, self._make_agent = summary, make_agent
        self.root_dir: Path = folder.root.absolute()

    @functools.cached_property
    def policy(self) -> PyPolicy:
        """The exported SavedModel as a `PyPolicy`, for time steps with or without a batch axis."""
        return ExportedPyPolicy(self._served)

    @functools.cached_property
    def agent(self) -> TFAgent:
        """The agent. Its policy has the exported weights, and the rest is the last checkpoint's."""
        return self._make_agent(self._served)

    @functools.cached_property
    def _served(self) -> ServedPolicy:
        return ServedPolicy(self.root_dir)

    def __repr__(self) -> str:
        return f"TrainedRun({str(self.root_dir)!r})"
