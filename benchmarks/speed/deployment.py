"""What the alarm adds to the time to act, and the server to the runner's, on Push-T from states.

    python -m benchmarks.speed.deployment

The time to act is the mean over the steps of an episode, of which only some make a plan. Weights do
not change it, so the policies train for one step.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import tfgail
from benchmarks import harness
from benchmarks.tasks import people

_PRESETS = "flow.gin", "bc.gin"
_STEPS, _REPEATS, _CLIENTS = 48, 30, 8
_COMMAND = "import sys; from tfgail.cli.main import main; sys.exit(main())"


def measure(preset: str, data: Path) -> dict[str, Any]:
    from tfgail.export import portable
    from tfgail.export.runner import Runner

    demos = people.push_t_recordings(data, "states")
    seen = [x.observations[:_STEPS] for x in demos.episodes[:_CLIENTS]]
    with tempfile.TemporaryDirectory() as name:
        folder, brief = Path(name), dict[str, Any](steps=1, contest=False, evaluations=0)
        run = tfgail.train(preset, demos=demos, root_dir=folder / "with", **brief)
        tfgail.export_policy(run.agent.policy, folder / "without" / "policy")
        runs = folder / "without", folder / "with"
        for each in runs:
            for kind in portable.KINDS:
                portable.convert(each, kind, each / kind)
        runners = [Runner(each / "onnx") for each in runs]
        episodes: dict[str, list[Callable[[], None]]] = {
            "runner": [functools.partial(_run, each, seen[0]) for each in runners]
        }
        for kind in ("saved_model", *portable.KINDS):
            episodes[kind] = [_episode(each, kind, seen[0]) for each in runs]
        acting = {
            kind: [1000 * x / _STEPS for x in harness.medians(calls, _REPEATS)]
            for kind, calls in episodes.items()
        }
        return {"acting": acting, "serving": _serving(runs[1], runners[1], seen)}


def _run(runner: Any, observations: np.ndarray) -> None:
    runner.reset()
    for observation in observations:
        runner.act(observation)


def _episode(run: Path, kind: str, observations: np.ndarray) -> Callable[[], None]:
    """Returns a function that shows those observations to one format of the run's policy."""
    from tfgail.export import portable
    from tfgail.export.example_inputs import ExampleInputs
    from tfgail.export.served import ServedPolicy

    policy = ServedPolicy(run)
    start = ExampleInputs(policy.path, policy.signatures).initial_state(1)
    if kind == "saved_model":
        act = portable.saved_runner(policy)
    else:
        act = portable.KINDS[kind][1]((run / kind).read_bytes())

    prefix = "next_" if kind == "onnx" else ""

    def play() -> None:
        state, first = start, {"is_first": np.array([False])} if start else {}
        for observation in observations:
            outputs = act({"observation": observation[None], **first, **state})
            state = {name: outputs[prefix + name] for name in start}

    return play


def _serving(run: Path, runner: Any, episodes: list[np.ndarray]) -> list[Any]:
    """Times a plan in the runner and through the server, and compares clients alone and at once."""
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    def ask(client: Any, observations: np.ndarray) -> tuple[list[np.ndarray], float]:
        chunks, seconds = [], []
        for index, observation in enumerate(observations):
            start = time.perf_counter()
            chunks.append(client.infer({"observation": observation, "reset": not index})["actions"])
            seconds.append(time.perf_counter() - start)
        return chunks, float(np.median(seconds))

    (own,) = harness.medians([functools.partial(_run, runner, episodes[0][:1])], 10 * _REPEATS)
    with _server(run) as address, concurrent.futures.ThreadPoolExecutor(_CLIENTS) as pool:
        alone = [ask(WebsocketClientPolicy(address), x) for x in episodes]
        together = list(pool.map(ask, [WebsocketClientPolicy(address) for _ in episodes], episodes))
    is_same = np.array_equal([x for x, _ in alone], [x for x, _ in together])
    one, many = (float(np.median([x for _, x in each])) for each in (alone, together))
    return [*(f"{1000 * x:.2f}" for x in (own, one, many)), "yes" if is_same else "no"]


@contextlib.contextmanager
def _server(run: Path) -> Iterator[str]:
    os.environ["no_proxy"] = "*"
    command = [sys.executable, "-c", _COMMAND, "serve", str(run), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.findall(r"ws://[\d.]+:\d+", next(iter(process.stdout or ())))[0]
        finally:
            process.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--presets", nargs="+", default=_PRESETS)
    options = parser.parse_args()
    found = {preset: harness.call(measure, preset, options.data) for preset in options.presets}
    lines = (
        [preset, kind, f"{without:.3f}", f"{with_it:.3f}", f"{1 - without / with_it:.0%}"]
        for preset, figures in found.items()
        for kind, (without, with_it) in figures["acting"].items()
    )
    print(harness.table(["Preset", "Format", "Without, ms", "With, ms", "The alarm's part"], lines))
    header = ["Preset", "Runner, ms", "Server, ms", f"{_CLIENTS} clients, ms", "Same actions"]
    print("\n" + harness.table(header, ([name, *x["serving"]] for name, x in found.items())))
