"""What a change of settings or demonstrations does to a resumed run.

Most settings are read afresh whenever the agent is built. The others have left their mark on the
checkpoint, so a change to one is either applied to the restored state, or refused.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfgail.core.errors import UserError, notice
from tfgail.core.run_state import RunState
from tfgail.storage.stored_run import Description

# These act only before the first update. The two exceptions start schedules, which are recomputed.
_ONLY_AT_THE_START = re.compile(
    r"bc_steps|image_weights|init_\w+|initial_(?!mixing$|epsilon$)\w+|\w*initializ\w+"
)
_SWITCHED_OFF = ("None", "0", None)
# These decide the shape of the blocks in a replay.
_REPLAY_LAYOUT = {
    *("capacity", "num_envs", "rollout_steps", "n_step", "sequence_length", "compact_images"),
    *("residual_steps", "held_fraction"),
}
# These decide what the stored experience means.
_EXPERIENCE = {
    *("env", "env_kwargs", "env_wrappers", "action_mask", "imitation", "expert"),
    "learn_from",
}
# These are the settings of `tfgail.train` that leave the meaning of a score alone.
_SCHEDULE = {"evaluations", "patience", "settle_steps", "init_from", "agent", "generator", "feed"}
# For a setting's short name, each variable whose first value it gives, and that value.
InitialValues = Mapping[str, Sequence[tuple[tf.Variable, Any]]]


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

    def check_possible(self, resettable: Collection[str], *, has_replay: bool) -> None:
        """Raises a `UserError` if one of the changes cannot take effect on a resumed run.

        The `resettable` settings can, since `apply` sets their variables anew.
        """
        for name, (_, now) in self._pairs.items():
            argument, reason = _argument(name), None
            if _ONLY_AT_THE_START.fullmatch(argument) and name not in resettable:
                reason = None if now in _SWITCHED_OFF else "it acts only before the first update"
            elif argument == "vocabulary":
                reason = "the trained embeddings belong to the old words"
            elif name == "train.images":
                reason = "the trained networks read each observation as they first did"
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

    def apply(self, initial: InitialValues, state: RunState) -> None:
        """Brings a restored agent and state in line with the present settings.

        Args:
            initial: The agent's variables whose first value a setting gives, with that value.
            state: The restored state. Its candidates remain to be scored again.
        """
        reset = [name for name in self._pairs if initial.get(name)]
        for variable, value in (pair for name in reset for pair in initial[name]):
            variable.assign(value)
        if reset:
            notice(f"What had been learned in place of {', '.join(reset)} is set anew.")
        if any(map(_affects_scores, self._pairs)):
            state.history = []
        state.changed_at, state.stopped_early = state.steps, False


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
