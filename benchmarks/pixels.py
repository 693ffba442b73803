"""Trains the adversarial presets on images, beside cloning on the same demonstrations.

    python -m benchmarks.pixels ROW [--seeds 0 1 2] [--gin_param BINDING]

"babyai" runs gail_ppo.gin on a few of the bot's episodes of GoToRedBallGrey. "pendulum" runs it
with state_only.gin, on videos of a script. --gin_file bc.gin gives cloning.
"""

import argparse
import json
import resource
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import FrameStackObservation

_SIDE, _FRAMES, _VIDEOS = 84, 3, 50


class _PendulumCamera(gymnasium.ObservationWrapper):
    """Shows the pendulum in grey, without the arrow that would give the action away."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("Pendulum-v1", render_mode="rgb_array"))
        pendulum: Any = self.unwrapped
        self._pendulum, pendulum.screen_dim = pendulum, 2 * _SIDE
        self.observation_space = gymnasium.spaces.Box(0, 255, (_SIDE, _SIDE), np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        self._pendulum.last_u = None
        green = self._pendulum.render()[..., 1].astype(np.uint16)
        rows = green[::2] + green[1::2]
        return ((rows[:, ::2] + rows[:, 1::2]) // 4).astype(np.uint8)


def pendulum_video() -> gymnasium.Env:
    return FrameStackObservation(_PendulumCamera(), _FRAMES)


def pendulum_videos() -> Any:
    """Returns script-generated episodes, whose actions state_only.gin never reads."""
    import tfgail
    from tfgail.data.builtin import SCRIPTS
    from tfgail.data.recording import one_episode

    def script(env: Any) -> Any:
        return lambda _: SCRIPTS["Pendulum-v1"][0](env.unwrapped._get_obs())

    with pendulum_video() as env:
        return tfgail.Demonstrations(one_episode(env, script, seed) for seed in range(_VIDEOS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=("babyai", "pendulum"))
    parser.add_argument("--runs", type=Path, default=Path("runs/pixels"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--bot_episodes", type=int, default=30)
    parser.add_argument("--gin_file", action="append")
    parser.add_argument("--gin_param", action="append", default=[])
    options = parser.parse_args()
    from tfgail.cli.quiet import quiet_start

    quiet_start()
    import tfgail

    presets = ["gail_ppo.gin"]
    task: dict[str, Any] = {"env": "BabyAI-GoToRedBallGrey-v0"}
    task["recorded_episodes"] = options.bot_episodes
    if options.row == "pendulum":
        presets, task = [*presets, "state_only.gin"], {"env": pendulum_video}
        task["demos"] = pendulum_videos()
    presets = options.gin_file or presets
    for seed in options.seeds:
        folder = options.runs / f"{options.row}-{Path(presets[0]).stem}-{seed}"
        settings = {"seed": seed, "final_episodes": options.episodes, "animation": False, **task}
        summary = tfgail.train(presets, options.gin_param, root_dir=folder, **settings).summary
        names = "return_mean", "success_rate", "expert_return", "selected_step", "env_steps"
        figures = {name: summary[name] and round(summary[name], 3) for name in names}
        figures["minutes"] = round(summary["wall_seconds"] / 60, 1)
        figures["gigabytes"] = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2)
        print(json.dumps({"run": folder.name, **figures}), flush=True)


if __name__ == "__main__":
    main()
