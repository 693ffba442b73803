"""Runs the end of a run before its training, so that no fault there costs the training."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep, restart

from tfgail.agents.stock import traits_of
from tfgail.config.settings import Settings
from tfgail.core import specs
from tfgail.core.errors import UserError, notice
from tfgail.evaluation.measurement import evaluate_policy
from tfgail.export.folder import target_folder
from tfgail.export.served import ServedPolicy
from tfgail.networks.preprocessor import zeros_of
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.policies.py_policies import is_plain_mlp
from tfgail.runtime import files
from tfgail.training.alarm_episodes import draft_alarm
from tfgail.training.components import Components
from tfgail.training.exports import write_exports

_EPISODES, _STEPS = 2, 3


def dry_run(settings: Settings, components: Components) -> None:
    """Exports the untrained agent to a temporary folder, and acts with the export for a few steps.

    A plain MLP on one array always exports, so that is skipped, and saves short runs a second. An
    environment that exists only once may be a real machine, and is not stepped.
    """
    task, agent, root = components.task, components.agent, components.folder.root
    for name in traits_of(agent).exports:
        target_folder(root / name)
    if any(map(specs.is_text, tf.nest.flatten(task.observation_spec))):
        notice(
            "The policy reads text, so it will be a SavedModel that cannot be converted to ONNX or "
            "TFLite. If you need those, stop now and set tfgail.train.text_encoder."
        )
    if is_plain_mlp(agent.policy) and not traits_of(agent).exports:
        return _try_environment(settings, components, FunctionPolicy(_any_action(components)))
    with tempfile.TemporaryDirectory(prefix=files.DRAFT, dir=root) as draft:
        try:
            write_exports(settings, components, Path(draft), draft_alarm(components))
            served = ServedPolicy(draft)
            served.check_fits(task.observation_spec, task.action_spec)
            observation = zeros_of(task.tensor_specs[0].observation, _EPISODES)
            served(tf.nest.map_structure(np.asarray, restart(observation, _EPISODES)))
        except (OSError, tf.errors.ResourceExhaustedError):
            raise
        # The user's networks and functions may raise anything.
        except Exception as error:
            cause = " ".join(str(error).split())[:600]
            raise UserError(
                f"The policy could not be exported, so it is not trained. {cause}"
            ) from error
        if any(b"PyFunc" in path.read_bytes() for path in Path(draft).glob("*/saved_model.pb")):
            raise UserError(
                "The policy calls Python through tf.py_function or tf.numpy_function, which a "
                "SavedModel cannot hold. Use TensorFlow's operations, or do that step in a "
                "wrapper of the environment."
            )
        _try_environment(settings, components, FunctionPolicy(served))


def _any_action(components: Components) -> Callable[[TimeStep], np.ndarray]:
    spec = components.task.action_spec
    action = np.clip(0, *specs.bounds(spec)).astype(spec.dtype)
    return lambda time_step: np.stack([action] * len(time_step.step_type))


def _try_environment(settings: Settings, components: Components, policy: FunctionPolicy) -> None:
    """Steps an offline run's environment, which nothing else does before the final evaluation."""
    source = components.task.source
    if (
        source
        and not (source.is_single or components.feed.online)
        and settings.evaluation.final_episodes
    ):
        evaluate_policy(policy, source.make, range(_EPISODES), _STEPS)
