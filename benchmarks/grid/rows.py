"""What the grid measures."""

from collections.abc import Mapping
from typing import Any, NamedTuple

RACE_SCORE, RACE_RATIO = 0.9, 20
LONG_RATIO = 10
MOST_BELOW_CLONING = 0.03


class Row(NamedTuple):
    """One way of learning from one file.

    Attributes:
        target: The least value of some of the row's figures: "mean" and "worst" are scores.
        flags: Settings of `tfgail.train`. All methods get the same `first` and `every`.
        races: Whether the time to `RACE_SCORE` is measured.
        peers: The methods of `imitation` that can learn this row.
    """

    name: str
    env: str
    demos: str
    target: Mapping[str, float]
    presets: tuple[str, ...] = ("gail_ppo",)
    flags: Mapping[str, Any] = {}
    races: bool = False
    peers: tuple[str, ...] = ("bc", "gail")

    @property
    def state_only(self) -> bool:
        return "state_only" in self.presets

    @property
    def subset(self) -> dict[str, int]:
        return {name: self.flags[name] for name in ("first", "every") if name in self.flags}


def _walkers(setting: str, target: Mapping[str, float], **rest: Any) -> list[Row]:
    return [
        Row(f"{name}, {setting}", f"{name}-v4", f"cs285/expert_data_{name}-v4.pkl", target, **rest)
        for name in ("Hopper", "HalfCheetah", "Walker2d")
    ]


def _ilpyt(recorded_in: str, target: float) -> Row:
    env = recorded_in.replace("LunarLander-v2", "LunarLander-v3")
    return Row(f"{env[:-3]}, ilpyt's", env, f"ilpyt/{recorded_in}/demos.pkl", {"return": target})


# The peer's Gymnasium is too old to run the door.
_DOOR = Row(
    "Door, people's",
    "AdroitHandDoor-v1",
    "minari/D4RL/door/human-v2",
    {"success": 0.8},
    presets=("sequence",),
    peers=("bc",),
)
_RACE: dict[str, Any] = {"presets": ("gail_ppo", "from_scratch"), "races": True, "peers": ("gail",)}

ROWS = (
    *_walkers("2 episodes", {"mean": 0.98, "worst": 0.9}),
    *_walkers("1 episode", {"mean": 0.95}, flags={"first": 1}),
    *_walkers("100 pairs", {"mean": 0.95}, flags={"every": 20}),
    *_walkers(
        "states only",
        {"mean": 0.8},
        presets=("gail_ppo", "state_only"),
        flags={"steps": 2_000_000},
        peers=("gail",),
    ),
    _ilpyt("CartPole-v0", 200),
    _ilpyt("MountainCar-v0", -101),
    _ilpyt("MountainCarContinuous-v0", 93),
    _ilpyt("LunarLander-v2", 260),
    _DOOR,
    Row("CartPole, from scratch", "CartPole-v1", "imitation/cartpole.npz", {}, **_RACE),
    _walkers("from scratch", {}, **_RACE)[0],
)


class Tier(NamedTuple):
    """`rows` are patterns. The peer runs `peer_seeds`, and `long_seeds` of them for ten times."""

    rows: tuple[str, ...]
    seeds: int
    peer_seeds: int
    long_seeds: int


TIERS = {
    "full": Tier(("*",), 5, 5, 2),
    "quick": Tier(("*2 episodes", "*ilpyt's"), 1, 1, 0),
}
