"""The names that people give to each role."""

import functools
import re
import unicodedata

_TIME_UNITS = ("s", "sec", "seconds", "ms", "us", "ns")
SPELLINGS = {
    "observations": (
        *("observations", "observation", "obs", "states", "state", "obses", "ob"),
        *("images", "image", "imgs", "img", "frames", "pixels"),
    ),
    "actions": ("actions", "action", "acts", "act", "acs", "ac"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
        *("next_obses", "next_ob", "obs_next", "obs2", "new_obs", "new_state", "state_next"),
    ),
    "rewards": ("rewards", "reward", "rews", "next.reward", "rew"),
    "terminals": (
        *("terminals", "terminal", "terminations", "terminated", "is_terminal"),
        *("dones", "done", "next.done", "is_done", "termination", "terminateds"),
    ),
    "not_done": ("not_done", "not_dones", "not_terminal", "nonterminal"),
    "timeouts": (
        *("timeouts", "timeout", "truncations", "truncated"),
        *("truncation", "truncateds", "time_outs"),
    ),
    "episode_ends": ("episode_terminals", "is_last", "episode_ends", "episode_end"),
    "episode_starts": ("episode_starts", "episode_start", "is_first"),
    "episode": (
        *("episode", "episode_index", "episode_id", "episode_ids", "episode_idx", "episode_num"),
        *("episode_number", "ep", "ep_id", "eps_id", "traj_id", "trajectory_id", "demo_id"),
    ),
    "lengths": (
        *("lengths", "episode_lengths", "traj_lengths", "ep_lens", "ep_lengths", "seq_lens"),
        *("length", "lens"),
    ),
    "mask": ("mask", "masks", "valid", "valids", "valid_mask", "attention_mask"),
    "step": ("step", "timestep", "time_step", "step_index", "frame_index", "frame", "t", "time"),
    "env": ("env_id", "env_index", "env_idx", "env", "worker_id", "agent_id"),
    "success": (
        *("success", "is_success", "successes", "successful", "is_successful", "succeeded"),
        *("task_success", "episode_success", "success_flag", "is_episode_successful"),
    ),
    "failure": ("failure", "failed", "fail", "is_failure", "is_failed"),
    "split": ("split", "splits"),
    "timestamp": (
        *("timestamp", "timestamps", "time_stamp", "stamp", "times", "datetime"),
        *(f"{x}_{unit}" for x in ("timestamp", "time", "t") for unit in _TIME_UNITS),
    ),
}
HELD_OUT_SPLITS = ("val", "valid", "validation", "eval", "test")
RATE_NAMES = ("fps", "hz", "control_freq", "control_frequency", "control_hz", "frequency", "rate")
# The roles that describe the steps. They do not show how a file is laid out.
ANNOTATIONS = ("success", "failure", "timestamp", "split")
# The roles whose value may be a vector or a nest.
NESTED_ROLES = ("observations", "actions", "next_observations")
# The roles whose usual names often mean something else. They count only where their values fit.
OPTIONAL_ROLES = ("lengths", "mask", "step", "env")
_ROLE_OF = {name: role for role, names in SPELLINGS.items() for name in names}
_ACTION_WORDS = {*SPELLINGS["actions"], "cmd", "command", "control", "ctrl"}
_ACTION_WORDS |= {"steering", "steer", "throttle", "brake"}
_ABOUT_ACTIONS = {"mask", "masks", "space", "prob", "probs", "logp", "names", "dim", "discrete"}
_UNIT = re.compile(r"(?<=\S)\s+[(\[](?!\d+[)\]])[^()\[\]]*[)\]]\s*$")  # As in "obs_1 [m/s]"
# Padding flags, the notes that Isaac Lab Mimic generates data from, and ManiSkill's calibration.
_NOT_SENSED = re.compile(r".*_is_pad|.*_timestamps?|datagen_info|sensor_param")
_LABELS = re.compile(
    r"(.*_)?(stage|phase|subtask|seed|id|idx|index|count|counter|time|clock)s?|.*_demo_.*"
    r"|next\..*|annotation.*"
)
_IMAGE_WORDS = re.compile(r"image|img|rgb|cam(era)?(?![a-z])|pixels|depth|picture|video")


@functools.lru_cache(4096)
def canonical(name: str) -> str:
    """Returns a name in lower case, without its unit, and with "_" for spaces and hyphens."""
    name = _UNIT.sub("", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def role_of(name: str) -> str | None:
    """Returns the role for which `name` is a usual name, or None."""
    return _ROLE_OF.get(canonical(name))


@functools.lru_cache(4096)
def is_bookkeeping(name: str) -> bool:
    """Returns whether a part of an observation, such as its clock, is not the policy's to see."""
    parts = re.split(r"[/.]", canonical(name))
    return _ROLE_OF.get(parts[-1]) == "success" or any(
        _NOT_SENSED.fullmatch(x) or (_ROLE_OF.get(x) == "timestamp" and "stamp" in x) for x in parts
    )


def is_sensor(name: str) -> bool:
    """Returns whether an array with no usual name holds readings, and not a label or a command."""
    is_label = bool(_LABELS.fullmatch(canonical(name))) or is_bookkeeping(name)
    return role_of(name) in (None, "observations") and not is_label and not suggests_action(name)


def suggests_action(name: str) -> bool:
    """Returns whether a name such as "base_action" suggests something that the expert did."""
    words = set(re.findall("[a-z]+", name.lower()))
    return bool(words & _ACTION_WORDS) and not words & _ABOUT_ACTIONS


def suggests_image(name: str) -> bool:
    """Returns whether a name such as "wrist_cam" suggests an image."""
    return bool(_IMAGE_WORDS.search(name.lower()))
