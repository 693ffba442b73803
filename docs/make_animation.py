"""Writes docs/policies.gif, which shows three learned policies below one of their demonstrations.

    MUJOCO_GL=egl python -m docs.make_animation FOLDER HOPPER_RUN PUSH_T_RUN PENDULUM_RUN

FOLDER holds the public demonstrations that docs/results.md lists. Each policy starts from the
first state of the first demonstration.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tf_agents.trajectories.time_step import TimeStep

import tfgail
from benchmarks.tasks import pendulum_video, people
from tfgail.data.builtin import SCRIPTS
from tfgail.export.served import ServedPolicy

SIDE, MARGIN, FRAMES, MILLISECONDS = 200, 22, 75, 80
Pictures = Iterator[np.ndarray]


def acting(run: str) -> Callable[[np.ndarray], np.ndarray]:
    policy, times = ServedPolicy(run), itertools.count()

    def act(observation: np.ndarray) -> np.ndarray:
        step_type = np.array([min(next(times), 1)], np.int32)
        batch = observation[None].astype(np.uint8 if observation.ndim > 1 else np.float32)
        return policy(TimeStep(step_type, None, None, batch))[0]

    return act


def played(env: Any, observation: Any, act: Callable, every: int, render: Callable) -> Pictures:
    for _ in range(FRAMES):
        yield render()
        for _ in range(every):
            observation = env.step(act(observation))[0]


def hopper(data: Path, run: str) -> tuple[list[np.ndarray], Pictures]:
    env: Any = gymnasium.make(
        "Hopper-v4", render_mode="rgb_array", width=SIDE, height=SIDE
    ).unwrapped
    states = tfgail.load_demonstrations(data / "cs285/expert_data_Hopper-v4.pkl").episodes[0]
    states, shown = states.observations, []
    env.reset(seed=0)
    distances = np.cumsum(states[:, 5]) * env.dt  # The observation leaves the position out.
    for time in range(0, 10 * FRAMES, 10):
        env.set_state(np.r_[distances[time], states[time, :5]], states[time, 5:])
        shown.append(env.render())
    env.set_state(np.r_[0, states[0, :5]], states[0, 5:])
    return shown, played(env, states[0], acting(run), 10, env.render)


def push_t(data: Path, run: str) -> tuple[list[np.ndarray], Pictures]:
    env: Any = people.push_t_states().unwrapped
    states, shown = people.push_t_recordings(data, "states").episodes[0].observations, []

    def place(state: np.ndarray) -> None:
        env.reset(seed=0)
        env.block.angle = float(state[4])  # Turning the block moves it, so this comes first.
        env.agent.position, env.block.position = state[:2].tolist(), state[2:4].tolist()
        env.space.reindex_shapes_for_body(env.block)
        env.space.reindex_shapes_for_body(env.agent)

    for time in range(0, 3 * FRAMES, 3):
        place(states[min(time, len(states) - 1)])
        shown.append(env.render())
    place(states[0])
    return shown, played(env, states[0], acting(run), 3, env.render)


def pendulum(run: str) -> tuple[Pictures, Pictures]:
    def episode(act_in: Callable[[Any], Callable]) -> Pictures:
        env = pendulum_video.pendulum_video()
        return played(env, env.reset(seed=0)[0], act_in(env.unwrapped), 2, env.unwrapped.render)

    script = SCRIPTS["Pendulum-v1"][0]
    return episode(lambda env: lambda _: script(env._get_obs())), episode(lambda _: acting(run))


def main(data: str, hopper_run: str, push_t_run: str, pendulum_run: str) -> None:
    columns = {
        "100 state-action pairs": hopper(Path(data), hopper_run),
        "30 recordings by people": push_t(Path(data), push_t_run),
        "Video, without actions": pendulum(pendulum_run),
    }
    size = len(columns) * SIDE, 2 * SIDE + MARGIN
    frames, font = (
        [Image.new("RGB", size, "white") for _ in range(FRAMES)],
        ImageFont.load_default(14),
    )
    for column, (title, rows) in enumerate(columns.items()):
        left = column * SIDE
        for row, label in enumerate(("Demonstration", "Learned policy")):
            top = MARGIN + row * SIDE
            for frame, picture in zip(frames, rows[row], strict=True):
                frame.paste(Image.fromarray(picture).resize((SIDE - 4, SIDE - 4)), (left + 2, top))
                draw = ImageDraw.Draw(frame)
                draw.text((left + SIDE / 2, 3), title, "black", font, "ma")
                draw.text(
                    (left + 8, top + 5), label, "black", font, stroke_width=2, stroke_fill="white"
                )
    palette = frames[FRAMES // 2].quantize(48)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    path = Path(__file__).with_name("policies.gif")
    first.save(path, save_all=True, append_images=rest, duration=MILLISECONDS, loop=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
