"""Gin names. `import tfgail.config` registers them, also from inside a gin file."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gin
import gin.tf.external_configurables  # Names TensorFlow's optimisers.

import tfgail
from tfgail.core.errors import UserError
from tfgail.feeds.dagger import DAggerFeed
from tfgail.feeds.offline import DemonstrationFeed
from tfgail.feeds.replay import ReplayFeed
from tfgail.feeds.rollout import EpisodeFeed, RolloutFeed
from tfgail.training.job import Job
from tfgail.training.loop import Hook
from tfgail.training.run import Run

__all__: list[str] = []

for _configurable in (
    *(getattr(tfgail, name) for name in tfgail.__all__ if name.endswith("Agent")),
    tfgail.load_demonstrations,
    tfgail.load_environment,
    DAggerFeed,
    DemonstrationFeed,
    EpisodeFeed,
    ReplayFeed,
    RolloutFeed,
):
    gin.external_configurable(_configurable, module="tfgail")
_configured_job = gin.external_configurable(Job, "train", module="tfgail")

# Inside the package once it is installed, and beside it in a checkout.
_PRESETS = next(
    folder
    for folder in (Path(__file__).parent / "gin_configs", Path(__file__).parents[1] / "gin_configs")
    if folder.is_dir()
)
# These may differ between sittings of one run, or are compared by other means.
_FREE_SETTINGS = {
    "root_dir",
    "steps",
    "env",
    "demos",
    "seed",
    "use_envpool",
    "final_episodes",
    "checkpoint_seconds",
}


def prepare_run(
    files: Sequence[str],
    bindings: Sequence[str],
    flags: dict[str, object],
    started: float | None = None,
) -> Run:
    """Builds a run from gin files, then bindings, then `flags` for `tfgail.train`, in order."""
    gin.clear_config()
    paths = [_find(name) for name in files]
    try:
        for folder in dict.fromkeys([*(path.parent for path in paths), _PRESETS]):
            gin.add_config_file_search_path(str(folder))
        for path in paths:
            gin.parse_config(path.read_text(encoding="utf-8-sig"))
        gin.parse_config(list(bindings))
        for name, value in flags.items():
            gin.bind_parameter(f"tfgail.train.{name}", value)
        gin.finalize()
    # Gin reports a bad line with whichever exception its parser met.
    except Exception as error:
        raise UserError(
            f"Cannot read the gin settings: {error}\n"
            "Names start with 'tfgail.' and text needs quotes: tfgail.train.env = 'Hopper-v4'."
        ) from error
    try:
        return Run(_configured_job(), "+".join(path.stem for path in paths), started)
    except UserError as error:
        raise UserError(str(error).split("\n  In call to configurable")[0]) from None


def execute(run: Run, hooks: Sequence[Hook] = ()) -> dict[str, Any]:
    return run.execute(_settings(), gin.operative_config_str(), hooks)


def _find(name: str) -> Path:
    given = Path(name).expanduser()
    bare = name.removeprefix("gin_configs/")
    for path in (given, _PRESETS / bare, _PRESETS / f"{bare}.gin"):
        if path.is_file():
            return path
    presets = ", ".join(sorted(path.name for path in _PRESETS.glob("*.gin")))
    raise UserError(
        f"There is no gin file {name!r}. Give a path, or one of the presets: {presets}."
    )


def _settings() -> dict[str, str]:
    """The bindings that were given, without defaults, which a later version may add to."""
    text = gin.config_str(max_line_length=10**6)
    free = {f"train.{name}" for name in _FREE_SETTINGS}
    pairs = re.findall(r"^([\w./]+) = (.*)$", text, re.MULTILINE)
    # Gin prints the shortest name that is unique, which depends on what has been imported.
    short = re.compile(r"\b(?:\w+\.)+(?=\w+\.\w+$)|(?<=@)(?:\w+\.)+")
    settings = {
        short.sub("", name): short.sub("", value) if "@" in value else value
        for name, value in pairs
    }
    return {name: value for name, value in settings.items() if name not in free}
