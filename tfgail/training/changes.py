"""What a change of settings or demonstrations does to a resumed run.

Most settings are read afresh whenever the agent is built. The others have left their mark on the
checkpoint, so a change to one is either applied to the restored state, or refused.
"""

import re
from collections.abc import Sequence
from typing import Any

from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.errors import UserError, notice
from tfgail.core.run_state import RunState
from tfgail.storage import names
from tfgail.storage.stored_run import Description

# Each of these gives the initial value of the variables whose stored names match the pattern.
_INITIAL_VALUES = {
    "initial_std": r"\blog_std$",
    "initial_temperature": r"\blog_temperature$",
    "observation_statistics": r"^discriminator/.*\bpreprocessor/",
}
_STATISTICS = r"\bpreprocessor/"
# These act only before the first update. The two exceptions start schedules, which are recomputed.
_ONLY_AT_THE_START = re.compile(
    r"bc_steps|image_weights|init_\w+|initial_(?!mixing$|epsilon$)\w+|\w*initializ\w+"
)
_SWITCHED_OFF = ("None", "0", None)
# These decide the shape of the blocks in a replay.
_REPLAY_LAYOUT = {
    *("capacity", "num_envs", "rollout_steps", "n_step", "sequence_length", "compact_images"),
    "residual_steps",
}
# These decide what the stored experience means.
_EXPERIENCE = {"env", "env_kwargs", "env_wrappers", "action_mask", "imitation", "expert"}
# These are the settings of `tfgail.train` that leave the meaning of a score alone.
_SCHEDULE = {"evaluations", "patience", "settle_steps", "init_from", "agent", "generator", "feed"}


class Changes:
    """The differences between a stored run's settings and the present ones. It is false if none.

    Args:
        before: The stored settings.
        now: The present settings.
        chosen: The names of the settings that the user chose for the stored run.
    """

    def __init__(self, before: dict[str, Any], now: Description, chosen: Sequence[str]) -> None:
        before, after = _with_macros_expanded(before), _with_macros_expanded(now.values)
        # A setting that only one of the runs has is a change only if the user chose it.
        compared = (before.keys() & after.keys()) | {*now.given, *chosen}
        self._pairs = {
            name: (before.get(name), after.get(name))
            for name in sorted(compared)
            if before.get(name) != after.get(name)
            and not (name in now.sized and before.get(name) == "None")
        }
        self._arguments = {_argument(name) for name in self._pairs}

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def __str__(self) -> str:
        return "".join(
            f"\n  {name}: {_shown(before)} then, {_shown(now)} now"
            for name, (before, now) in self._pairs.items()
        )

    @property
    def has_new_demonstrations(self) -> bool:
        return "demonstrations" in self._pairs

    def check_possible(self, *, has_replay: bool) -> None:
        """Raises a `UserError` if one of the changes cannot take effect on a resumed run."""
        for name, (_, now) in self._pairs.items():
            argument, reason = _argument(name), None
            if _ONLY_AT_THE_START.fullmatch(argument) and argument not in _INITIAL_VALUES:
                reason = None if now in _SWITCHED_OFF else "it acts only before the first update"
            elif argument == "vocabulary":
                reason = "the trained embeddings belong to the old words"
            elif argument in _REPLAY_LAYOUT and has_replay:
                reason = "the saved replay has the old shape"
            if reason:
                raise UserError(
                    f"{name} cannot change in a resumed run, since {reason}. Go back to the old "
                    "value, or start from this run's policy with --init_from and a new --root_dir."
                )

    def outdates_replay(self, *, holds_demonstrations: bool) -> bool:
        """Returns whether the saved experience belongs to another task, expert or data set."""
        has_old_data = holds_demonstrations and self.has_new_demonstrations
        return has_old_data or bool(self._arguments & _EXPERIENCE)

    def apply(self, agent: TFAgent, initial: names.Weights, state: RunState) -> None:
        """Brings a restored agent and state in line with the present settings.

        Args:
            agent: The agent, restored from the checkpoint.
            initial: The values that its `resettable_variables` had before that.
            state: The restored state. Its candidates remain to be scored again.
        """
        patterns = [x for name, x in _INITIAL_VALUES.items() if name in self._arguments]
        reset = {name for name in initial if any(re.search(x, name) for x in patterns)}
        # Trained weights depend on their statistics, so those stay unless the inputs are others.
        for owner in (x for x in self._pairs if _argument(x) == "observation_fn"):
            is_adversary = owner.startswith(("GAILAgent.", "AIRLAgent."))
            fitted = _fitted_statistics(initial)
            reset |= {x for x in fitted if x.startswith("discriminator/") == is_adversary}
        variables = resettable_variables(agent)
        for name in reset:
            variables[name].assign(initial[name])
        if reset:
            parts = ", ".join(sorted(set(map(_kind_of, reset))))
            notice(f"These are set anew from the present settings and data: {parts}.")
        if any(map(_affects_scores, self._pairs)):
            state.history = []
        state.changed_at, state.stopped_early = state.steps, False


def resettable_variables(agent: TFAgent) -> dict[str, Any]:
    """Returns the variables whose initial values come from the settings or the demonstrations."""
    pattern = re.compile("|".join([_STATISTICS, *_INITIAL_VALUES.values()]))
    return {name: x for name, x in names.named_variables(agent).items() if pattern.search(name)}


def _fitted_statistics(initial: names.Weights) -> set[str]:
    """Returns the variables of the normalisers that were fitted when the agent was built."""
    counts = [name for name in initial if name.endswith("/count") and initial[name] > 0]
    prefixes = tuple(name.removesuffix("count") for name in counts)
    return {name for name in initial if name.startswith(prefixes)}


def _kind_of(variable: str) -> str:
    is_statistic = re.search(_STATISTICS, variable)
    return "the observation statistics" if is_statistic else variable.rpartition("/")[2]


def _with_macros_expanded(settings: dict[str, Any]) -> dict[str, Any]:
    """Replaces a value such as "%RATE" by that macro's, so that a change shows where it acts."""
    return {
        name: settings.get(x[1:], x) if str(x).startswith("%") else x
        for name, x in settings.items()
    }


def _affects_scores(name: str) -> bool:
    owner, _, argument = name.rpartition(".")
    return argument not in _SCHEDULE if owner in ("", "train") else argument == "observation_fn"


def _argument(name: str) -> str:
    return name.rpartition(".")[2]


def _shown(value: Any) -> Any:
    return "unset" if value is None else value
