"""Records an expert's episodes into a Minari data set."""

import contextlib
import json
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from tqdm import tqdm

from tfgail.assembly.hand_over import HandOver
from tfgail.core.episode import leaves, rows
from tfgail.core.errors import UserError
from tfgail.data import minari_writer
from tfgail.data.corrections import corrections
from tfgail.data.recording import Demonstrator, one_episode, stacked
from tfgail.envs import babyai
from tfgail.envs.guard import guarded
from tfgail.envs.keyboard import Keyboard, WindowClosed
from tfgail.envs.make import is_py_environment, succeeded, time_limit
from tfgail.envs.source import EnvSource

# This truncates an automatic expert's episodes if the environment has no time limit.
_MAX_STEPS = 10_000


def record(
    folder: Path, source: EnvSource, expert: str, episodes: int, seed: int
) -> tuple[int, int]:
    """Appends episodes to a data set, and returns the number added and the new total."""
    use_keyboard = expert == "keyboard"
    with contextlib.ExitStack() as stack:
        env = stack.enter_context(source.make(render=use_keyboard))
        demonstrator = (
            stack.enter_context(Keyboard(env)) if use_keyboard else _demonstrator(expert, env)
        )
        max_steps = np.inf if use_keyboard else time_limit(env) or _MAX_STEPS
        writer = stack.enter_context(_writing(folder, source.name, env))
        before = writer.episodes
        with contextlib.suppress(WindowClosed):
            for index in tqdm(range(before, before + episodes), unit=" episodes", disable=None):
                episode = guarded(
                    one_episode, env, demonstrator, seed + index, max_steps, succeeded
                )
                writer.add(episode, seed=seed + index)
                writer.save(only_if_due=not use_keyboard)
        return writer.episodes - before, writer.episodes


def record_corrections(
    folder: Path,
    source: EnvSource,
    expert: str,
    episodes: int,
    seed: int,
    policy: str,
    *,
    on_alarm: bool = False,
) -> tuple[int, int]:
    """Lets `policy` play. Returns how many corrections it added, and how many there are now.

    With `on_alarm`, the policy's alarm hands over to the expert.
    """
    use_keyboard = expert == "keyboard"
    with contextlib.ExitStack() as stack:
        env = stack.enter_context(source.make(render=use_keyboard))
        served = _with_alarm(policy) if on_alarm else None
        learner = _demonstrator(served or policy, env)
        keyboard = stack.enter_context(Keyboard(env, supervises=True)) if use_keyboard else None
        supervisor = keyboard or _supervisor(expert, env, must_decide=not on_alarm)
        if served:
            call_person = keyboard.take_over if keyboard else None
            hand_over = HandOver(learner, lambda: served.novelty[0], supervisor, call_person)
            learner, supervisor = hand_over.policy, hand_over.supervisor
        max_steps = np.inf if use_keyboard else time_limit(env) or _MAX_STEPS
        writer = stack.enter_context(_writing(folder, source.name, env))
        before = writer.episodes
        with contextlib.suppress(WindowClosed):
            for _ in tqdm(range(episodes), unit=" episodes", disable=None):
                start = seed + writer.count_rollout()
                for episode in guarded(corrections, env, learner, supervisor, start, max_steps):
                    writer.add(episode)
                writer.save(only_if_due=not use_keyboard)
        return writer.episodes - before, writer.episodes


def _writing(folder: Path, env_id: str, env: gymnasium.Env) -> Any:
    metadata = {"tfgail_env": env_id}
    if space := minari_writer.space_of(env.action_space):
        metadata["action_space"] = json.dumps(space)
    if is_py_environment(env):
        from tfgail.envs.spaces import specs_of

        metadata["tfgail_dtypes"] = " ".join(spec.dtype.name for spec in leaves(specs_of(env)))
    return minari_writer.writing(folder, metadata)


def _with_alarm(policy: str) -> Any:
    """Loads an export, and refuses one that has no alarm."""
    from tfgail.export.served import ServedPolicy

    if not (served := ServedPolicy(policy)).has_alarm:
        raise UserError(
            f"{policy} has no alarm, so leave out --on_alarm. A run gets one if this version of "
            "tfgail trains it on recordings."
        )
    return served


def _supervisor(source: str, env: gymnasium.Env, *, must_decide: bool) -> Any:
    """Returns a demonstrator that gives None where the policy may act, as only a function can."""
    from tfgail.export.expert import function_of, start_episode

    if (function := function_of(source)) is None:
        if not must_decide:
            return _demonstrator(source, env)
        raise UserError(
            f"With --policy, the expert decides when to take over, which {source!r} cannot. Give "
            "keyboard, or a module:function that returns None while the policy may act, or add "
            "--on_alarm."
        )
    answers: list[Any] = []
    checked = _demonstrator(lambda _: answers.pop(), env)

    def act(observation: Any) -> Any:
        try:
            answer = function(observation)
        except Exception as error:
            raise UserError(f"The expert raised {type(error).__name__}: {error}") from error
        if answer is None:
            return None
        answers.append(answer)
        return checked(env)(observation)

    def start(_: gymnasium.Env) -> Any:
        start_episode(function)
        return act

    return start


def _demonstrator(source: Any, env: gymnasium.Env) -> Demonstrator:
    if source == "bot":
        env.reset(seed=0)
        babyai.Bot(env)  # Refuses another task before anything is written.
        return babyai.Bot
    # These imports are late because the bot and the keyboard do not need TensorFlow.
    from tf_agents.trajectories.time_step import TimeStep

    from tfgail.core.ends import FIRST, MID
    from tfgail.envs.spaces import specs_of
    from tfgail.export.expert import function_of, load_expert, start_episode

    function = function_of(source)
    expert = load_expert(source if function is None else function, *specs_of(env))

    def start(_: gymnasium.Env) -> Any:
        start_episode(function)
        step_types = iter([FIRST])
        return lambda observation: rows(
            expert(TimeStep(np.array([next(step_types, MID)]), (), (), stacked([observation]))), 0
        )

    return start
