"""Records videos of episodes by replaying their actions.

Rendering runs in a subprocess, since a renderer without a display may crash or hang.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tfgail.core.episode import Nest, leaves, rows
from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.envs.make import make
from tfgail.runtime import files

_PREVIEW_FRAMES, _PREVIEW_SIDE, _PREVIEW_SECONDS = 40, 280, 20
_GIF_SIDE = 480


class VideoRecorder:
    """A context manager that starts rendering when it is made, and kills the renderer on exit.

    Args:
        path: The output file: a .gif, or a video such as an .mp4.
        env_id: The environment's Gymnasium id.
        env_kwargs: Keyword arguments for `gymnasium.make`.
        episodes: The seed and the actions of each episode.
        preview: Whether to make a small animation of few frames, within a time limit.
    """

    def __init__(
        self,
        path: Path,
        env_id: str,
        env_kwargs: Mapping[str, Any],
        episodes: Sequence[tuple[int, Nest]],
        *,
        preview: bool = False,
    ) -> None:
        self._path, self._timeout = path, _PREVIEW_SECONDS if preview else None
        settings = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        settings |= {"PYTHONPATH": os.pathsep.join(sys.path)}  # Where `module:Id` was found
        headless = {} if "DISPLAY" in os.environ else {"MUJOCO_GL": "egl"}
        try:
            request = pickle.dumps((path, env_id, dict(env_kwargs), episodes, preview))
        except (pickle.PicklingError, AttributeError, TypeError):
            request = b""
        with tempfile.TemporaryFile() as stdin:
            stdin.write(request)
            stdin.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=headless | os.environ | settings,
            )

    def wait(self) -> str | None:
        """Waits for the renderer. Returns None on success, and otherwise the reason for failure."""
        try:
            _, errors = self._process.communicate(timeout=self._timeout)
        except subprocess.TimeoutExpired:
            return f"rendering took more than {self._timeout} seconds"
        messages = [
            line for line in errors.decode(errors="replace").splitlines() if line.startswith("!")
        ]
        if not self._process.returncode:
            return None
        return (
            messages[-1][1:]
            if messages
            else f"the renderer ended with status {self._process.returncode}"
        )

    def __enter__(self) -> "VideoRecorder":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:
            self._process.kill()
        self._path.with_name(files.DRAFT + self._path.name).unlink(missing_ok=True)


def _render(path: Path, env_id: str, kwargs: Any, episodes: Any, preview: bool) -> None:
    env = make(env_id, kwargs | {"render_mode": "rgb_array"})
    fps = env.metadata.get("render_fps") or 30
    is_gif = path.suffix.lower() == ".gif"
    stride = max(round(fps / 25), 1) if is_gif else 1
    if preview:
        _lower_quality(env.unwrapped)
        stride = -(-len(leaves(episodes[0][1])[0]) // _PREVIEW_FRAMES)
    frames = _frames(env, episodes, stride)
    with files.replacing_file(path) as draft:
        if is_gif:
            _write_gif(draft, frames, _PREVIEW_SIDE if preview else _GIF_SIDE, fps / stride)
        else:
            _write_video(draft, frames, fps)


def _lower_quality(env: Any) -> None:
    """Turns off MuJoCo's shadows, reflections and antialiasing, which are slow without a GPU."""
    if renderer := getattr(env, "mujoco_renderer", None):
        env.model.light_castshadow[:] = env.model.mat_reflectance[:] = 0
        env.model.vis.quality.offsamples = 0
        renderer.width = renderer.height = _PREVIEW_SIDE


def _frames(env: Any, episodes: Any, stride: int) -> Iterator[np.ndarray]:
    for seed, actions in episodes:
        env.reset(seed=seed)
        for step in range(len(leaves(actions)[0]) + 1):
            if step:
                env.step(rows(actions, step - 1))
            if step % stride == 0:
                frame = env.render()
                if not isinstance(frame, np.ndarray):
                    raise UserError("the environment does not render to an array")
                yield frame


def _write_gif(path: Path, frames: Iterator[np.ndarray], side: int, fps: float) -> None:
    images = []
    for frame in frames:
        image = Image.fromarray(frame).convert("RGB")
        image.thumbnail((side, side), Image.Resampling.BOX)
        images.append(image.quantize(128, Image.Quantize.FASTOCTREE))
    first, *rest = images
    first.save(path, save_all=True, append_images=rest, duration=1000 / fps, loop=0, optimize=False)


def _write_video(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    av = need("av", "video", "Writing a video (a .gif does without)")
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libvpx" if path.suffix == ".webm" else "h264", round(fps))
        for index, frame in enumerate(frames):
            height, width = (side // 2 * 2 for side in frame.shape[:2])  # Codecs want even sides.
            frame = frame[:height, :width]
            if not index:
                stream.height, stream.width = height, width
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.copy(), format="rgb24")))
        container.mux(stream.encode())


if __name__ == "__main__":
    try:
        if not (request := sys.stdin.buffer.read()):
            raise UserError("env_kwargs cannot be passed to another process")
        _render(*pickle.loads(request))
    except Exception as error:
        sys.exit("\n!" + " ".join(str(error).split())[:300])
    os._exit(0)  # Graphics contexts often fail as they are torn down.
