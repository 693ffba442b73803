"""Decides whether a run that improves a policy learns from the flag of success, or the reward."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import Episode
from tfgail.core.errors import LOGGER, UserError, notice

# A policy that succeeds once in 30 episodes shows it within this many, 97 times in 100.
_MAX_EPISODES = 104
_CURE = "Clone it from more demonstrations, or improve it without a reward by gail_flow.gin."


@dataclasses.dataclass
class Trial:
    """The episodes in which the policy that a run starts from is tried.

    Attributes:
        episodes: Those so far.
        play_more: Plays further ones, given their number so far. It is None if the simulator's
            steps are counted, or if it may be a real machine.
    """

    episodes: list[Episode]
    play_more: Callable[[int], Demonstrations] | None

    @property
    def successes(self) -> list[Episode]:
        return [x for x in self.episodes if x.success]

    def go_on_until(self, is_enough: Callable[[], bool]) -> None:
        while self.play_more and len(self.episodes) < _MAX_EPISODES and not is_enough():
            self.episodes += self.play_more(len(self.episodes)).episodes

    def mean_length(self) -> float:
        """Plays anew if it may, since by now the environment ends at its first success."""
        played = self.play_more(len(self.episodes)).episodes if self.play_more else self.episodes
        return float(np.mean([len(x) for x in played]))


def learns_from_success(trial: Trial, wanted: str) -> bool:
    """Takes the setting `learn_from`, says which reading it took, and refuses a hopeless run."""

    def has_flag() -> bool:
        return any(x.success is not None for x in trial.episodes)

    def is_paid() -> bool:
        rewards = np.concatenate([np.asarray(x.rewards) for x in trial.episodes])
        # Where there is a flag, a reward that never changes says no more than that does.
        return wanted == "auto" and bool(np.ptp(rewards) if has_flag() else rewards.any())

    # A task may report its flag only on the step that succeeds.
    trial.go_on_until(lambda: bool(trial.successes) or (is_paid() and not has_flag()))
    count = len(trial.episodes)
    never = f"The policy of --init_from succeeded in none of {count} episodes"
    if is_paid() and not has_flag():
        LOGGER.info("The environment reports no success, so the run learns from its reward.")
        return False
    if not trial.successes and trial.play_more:
        if is_paid():
            notice(f"{never}, so the run learns from the environment's reward.")
            return False
        if has_flag():
            raise UserError(f"{never}, so there is no success to learn from. {_CURE}")
        raise UserError(
            f"In {count} episodes of the policy of --init_from, the environment never gave "
            f"info['success'] or info['is_success']{', nor any reward' * (wanted == 'auto')}. "
            f"Let it report success. If it does, the policy never succeeds. {_CURE}"
        )
    if not trial.successes:
        notice(f"{never}. Nothing is learned unless it does later.")
    if wanted == "auto":
        notice(
            "The run learns from the environment's flag of success and ignores its reward, so a "
            "return here is a rate of success. tfgail.train.learn_from = 'reward' takes the reward."
        )
    return True
