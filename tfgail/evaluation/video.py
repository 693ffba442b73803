"""Records videos of episodes.

A subprocess replays their actions, since a renderer without a display may crash or hang. Where
another process cannot repeat the episodes, they are rendered in this one as they are played.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from tfgail.core.episode import leaves, rows
from tfgail.core.errors import UserError
from tfgail.core.extras import need
from tfgail.envs.make import is_py_environment
from tfgail.envs.source import EnvSource
from tfgail.runtime import files
from tfgail.runtime.lifeline import BoundProcess

_PREVIEW_FRAMES, _PREVIEW_SIDE, _PREVIEW_SECONDS = 40, 280, 20
_GIF_SIDE = 480


class VideoRecorder:
    """A context manager that starts rendering when it is made, and kills the renderer on exit.

    Args:
        path: The output file: a .gif, or a video such as an .mp4.
        source: Makes the environment.
        policy: The policy that plays.
        seeds: Each episode's seed.
        max_steps: The length at which an episode is cut.
        preview: Whether to make a small animation of few frames, within a time limit.
    """

    def __init__(
        self,
        path: Path,
        source: EnvSource,
        policy: Any,
        seeds: Sequence[int],
        max_steps: int,
        *,
        preview: bool = False,
    ) -> None:
        from tfgail.evaluation.measurement import evaluate_policy  # The renderer needs none of it.

        self._path, self._timeout = path, _PREVIEW_SECONDS if preview else None
        self._process: BoundProcess | None = None
        self._failure: str | None = None
        with source.make() as env:
            can_replay = not (source.is_single or is_py_environment(env))
        try:
            pickled = source.pickled() if can_replay else None
        except UserError:
            pickled = None
        if pickled:
            played = evaluate_policy(policy, source.make, seeds, max_steps).episodes.episodes
            episodes = [(seed, x.actions) for seed, x in zip(seeds, played, strict=True)]
            self._start(pickle.dumps((path, pickled, episodes, preview)))
            return
        try:
            _render_while_playing(
                path,
                source,
                lambda env, seed: evaluate_policy(policy, lambda: env, [seed], max_steps),
                seeds,
                preview,
            )
        except UserError as error:
            self._failure = str(error)

    def _start(self, request: bytes) -> None:
        settings = {"SDL_VIDEODRIVER": "dummy", "SDL_AUDIODRIVER": "dummy"}
        settings |= {"PYTHONPATH": os.pathsep.join(sys.path)}  # Where `module:Id` was found
        has_display = "DISPLAY" in os.environ or sys.platform != "linux"
        headless = {} if has_display else {"MUJOCO_GL": "egl"}
        with tempfile.TemporaryFile() as stdin:
            stdin.write(request)
            stdin.seek(0)
            self._process = BoundProcess(
                [sys.executable, "-m", __name__],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=headless | os.environ | settings,
            )

    def wait(self) -> str | None:
        """Waits for the renderer. Returns None on success, and otherwise the reason for failure."""
        if self._process is None:
            return self._failure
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
        if self._process:
            with self._process:
                self._process.kill()
            self._process.release()
        self._path.with_name(files.DRAFT + self._path.name).unlink(missing_ok=True)


class _Rendering(gymnasium.Wrapper):
    """Keeps a frame of every step. Closing it leaves the environment open."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.frames: list[np.ndarray] = []

    def reset(self, **arguments: Any) -> Any:
        result = self.env.reset(**arguments)
        self.frames.append(_frame(self.env))
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.frames.append(_frame(self.env))
        return result

    def close(self) -> None:
        pass


def _render_while_playing(
    path: Path, source: EnvSource, play: Callable[..., Any], seeds: Sequence[int], preview: bool
) -> None:
    with source.make(render=True) as env:
        rendering = _Rendering(env)
        for seed in seeds:
            play(rendering, seed)
    stride = _stride(path, env, len(rendering.frames), preview)
    _write(path, iter(rendering.frames[::stride]), _fps(env) / stride, preview)


def _replay(path: Path, source: bytes, episodes: Any, preview: bool) -> None:
    env = EnvSource.unpickled(source).make(render=True)
    if preview:
        _lower_quality(env.unwrapped)
    stride = _stride(path, env, len(leaves(episodes[0][1])[0]), preview)
    _write(path, _frames(env, episodes, stride), _fps(env) / stride, preview)


def _fps(env: gymnasium.Env) -> float:
    return env.metadata.get("render_fps") or 30


def _stride(path: Path, env: gymnasium.Env, steps: int, preview: bool) -> int:
    if preview:
        return -(-steps // _PREVIEW_FRAMES)
    return max(round(_fps(env) / 25), 1) if path.suffix.lower() == ".gif" else 1


def _write(path: Path, frames: Iterator[np.ndarray], fps: float, preview: bool) -> None:
    with files.replacing_file(path) as draft:
        if path.suffix.lower() == ".gif":
            _write_gif(draft, frames, _PREVIEW_SIDE if preview else _GIF_SIDE, fps)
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
                yield _frame(env)


def _frame(env: gymnasium.Env) -> np.ndarray:
    try:
        frame = env.render()
    except NotImplementedError:
        frame = None
    # The user's code may raise anything.
    except Exception as error:
        raise UserError(f"rendering raised {type(error).__name__}: {error}") from error
    if not isinstance(frame, np.ndarray) or frame.ndim != 3 or frame.dtype != np.uint8:
        raise UserError("the environment does not render to an array of RGB bytes")
    return frame.copy()


def _write_gif(path: Path, frames: Iterator[np.ndarray], side: int, fps: float) -> None:
    images = []
    for frame in frames:
        image = Image.fromarray(frame).convert("RGB")
        image.thumbnail((side, side), Image.Resampling.BOX)
        images.append(image.quantize(128, Image.Quantize.FASTOCTREE))
    first, *rest = images
    first.save(path, save_all=True, append_images=rest, duration=1000 / fps, loop=0, optimize=False)


def _write_video(path: Path, frames: Iterator[np.ndarray], fps: float) -> None:
    need("av", "video", "Writing a video (a .gif does without)")
    with need("imageio.v3", "video", "Writing a video").imopen(path, "w", plugin="pyav") as file:
        file.init_video_stream("libvpx" if path.suffix == ".webm" else "h264", fps=round(fps))
        for frame in frames:
            height, width = (side // 2 * 2 for side in frame.shape[:2])  # Codecs want even sides.
            file.write_frame(np.ascontiguousarray(frame[:height, :width]))


if __name__ == "__main__":
    try:
        _replay(*pickle.loads(sys.stdin.buffer.read()))
    except Exception as error:
        sys.exit("\n!" + " ".join(str(error).split())[:300])
    os._exit(0)  # Graphics contexts often fail as they are torn down.
