"""A gripper that must reach a block on a table, seen by two cameras and drawn with NumPy.

The gripper's position is in the state, and the block's is only in the images. The actions are
position targets, as a teleoperated arm's are. A script demonstrates.
"""

import json
from pathlib import Path
from typing import Any

import av
import gymnasium
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces

FPS = 30
CAMERAS = {"observation.images.top": "images_top", "observation.images.front": "images_front"}
_BLOCK, _GRIPPER = (200, 40, 40), (30, 60, 220)
_RADIUS, _SPEED = 0.05, 0.03
# It must stay on the block, so that passing over it by chance is no success.
_HELD_STEPS = 5


class Table(gymnasium.Env):
    """The table is the unit square.

    Args:
        size: The height and the width of the frames, or None to put the block in the state.
        moved: Shifts each camera by up to this fraction of its frame, and changes the light by up
            to five times this fraction, anew in each episode.
    """

    action_space = spaces.Box(0, 1, (2,), np.float32)

    def __init__(self, size: tuple[int, int] | None = (480, 640), moved: float = 0.0) -> None:
        self._size, self._moved = size, moved
        parts: dict[str, Any] = {"state": spaces.Box(0, 1, (2 if size else 4,), np.float32)}
        if size:
            parts |= {x: spaces.Box(0, 255, (*size, 3), np.uint8) for x in CAMERAS.values()}
            rows, columns = np.mgrid[: size[0], : size[1]] * 480 / size[0]
            grain = 10 * np.sin(rows / 3 + 4 * np.sin(columns / 70)) + rows / 16
            self._wood = grain[..., None] + (170, 140, 100)
        self.observation_space = spaces.Dict(parts) if size else parts["state"]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.gripper, self.block = self.np_random.uniform(0.1, 0.9, (2, 2))
        self._held = 0
        self._shifts = self._moved * self.np_random.uniform(-1, 1, (2, 2))
        self._light = 1 + 5 * self._moved * self.np_random.uniform(-1, 1)
        if self._size:
            self._background = (self._light * self._wood).clip(0, 255).astype(np.uint8)
        return self.observation(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.gripper = self.gripper + np.clip(np.clip(action, 0, 1) - self.gripper, -_SPEED, _SPEED)
        self._held = self._held + 1 if np.linalg.norm(self.gripper - self.block) < _RADIUS else 0
        success = bool(self._held >= _HELD_STEPS)
        return self.observation(), float(success), success, False, {"success": success}

    def observation(self) -> Any:
        if not self._size:
            return np.array([*self.gripper, *self.block], np.float32)
        views = {key: self._view(index) for index, key in enumerate(CAMERAS.values())}
        return {"state": self.gripper.astype(np.float32), **views}

    def _view(self, camera: int) -> np.ndarray:
        """The front camera sees the table in perspective."""
        frame = self._background.copy()
        for (y, x), colour, radius in ((self.block, _BLOCK, 0.04), (self.gripper, _GRIPPER, 0.025)):
            if camera:
                y, x, radius = 0.4 + 0.5 * y, 0.5 + (x - 0.5) * (0.5 + 0.5 * y), radius * (0.5 + y)
            centre = (np.array([y, x]) + self._shifts[camera]) * frame.shape[:2]
            (top, left), (bottom, right) = (
                np.rint(centre + side * radius * len(frame)).clip(0).astype(int) for side in (-1, 1)
            )
            frame[top:bottom, left:right] = np.minimum(self._light * np.array(colour), 255)
        return frame


def record(folder: Path, size: tuple[int, int] | None, episodes: int, steps: int) -> Path:
    """Writes the script's episodes as a LeRobot data set, with H.264 video. It is reused if there.

    Whenever the script has held the block, that is put elsewhere, so an episode has any length.
    """
    if (folder / "meta" / "info.json").exists():
        return folder
    env, cameras = Table(size), CAMERAS if size else ()
    for part in ("meta", "data", *(f"videos/{name}" for name in cameras)):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for episode in range(episodes):
        videos = {x: _Video(folder / f"videos/{x}/{episode}.mp4", size) for x in cameras}
        rows, observation = [], env.reset(seed=episode)[0]
        for _ in range(steps):
            way = env.block - env.gripper
            action = env.gripper + way * min(0.25, 0.02 / max(float(np.linalg.norm(way)), 1e-9))
            action = (action + env.np_random.normal(0, 0.002, 2)).astype(np.float32)
            state = (observation["state"] if size else observation).tolist()
            rows.append({"observation.state": state, "action": action.tolist()})
            for name, video in videos.items():
                video.add(observation[CAMERAS[name]])
            observation, _, is_done, *_ = env.step(action)
            if is_done:
                env.block = env.np_random.uniform(0.1, 0.9, 2)
                observation = env.observation()
        for video in videos.values():
            video.close()
        table = pa.Table.from_pylist([row | {"episode_index": episode} for row in rows])
        pq.write_table(table, folder / f"data/{episode}.parquet")
    lines = (json.dumps({"episode_index": index, "length": steps}) for index in range(episodes))
    (folder / "meta/episodes.jsonl").write_text("\n".join(lines))
    (folder / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "reach the block"}')
    features = {name: {"dtype": "float32"} for name in ("observation.state", "action")}
    info = {
        "fps": FPS,
        "chunks_size": 1000,
        "data_path": "data/{episode_index}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
        "features": features | {name: {"dtype": "video"} for name in cameras},
    }
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


class _Video:
    """Every second frame is a key frame, as in LeRobot's own recordings."""

    def __init__(self, path: Path, size: Any) -> None:
        self._container = av.open(str(path), "w")
        options = {"g": "2", "crf": "30", "preset": "ultrafast"}
        self._stream = self._container.add_stream(
            "h264", FPS, options, height=size[0], width=size[1], pix_fmt="yuv420p"
        )
        self._reformatter = av.video.reformatter.VideoReformatter()

    def add(self, pixels: np.ndarray) -> None:
        frame = av.VideoFrame.from_numpy_buffer(pixels, format="rgb24")
        self._container.mux(
            self._stream.encode(self._reformatter.reformat(frame, format="yuv420p"))
        )

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()
