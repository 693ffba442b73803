"""What a run leaves behind: the exported policy, its summary and its report."""

import contextlib
import json
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories.time_step import TimeStep

from tfgail.agents.airl import AIRLAgent
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.ends import FIRST, MID
from tfgail.core.episode import Episode, concatenate, duration, each, leaves, rows
from tfgail.data.recording import stacked
from tfgail.evaluation.episodes import evaluate
from tfgail.evaluation.video import VideoRecorder
from tfgail.policies.export import export_policy
from tfgail.policies.served import ServedPolicy
from tfgail.reports import pages
from tfgail.reports.profiles import profiles
from tfgail.runtime.clock import Clock
from tfgail.runtime.interrupts import uninterrupted
from tfgail.training.assembly import Components, SeedStream, seed_for
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.run_folder import RunFolder
from tfgail.training.train_config import TrainConfig

_FILMED_STEPS = 200
_REPLAYED_EPISODES, _REPLAYED_STEPS, _REPLAYED_BYTES = 16, 100, 50_000_000


class Results:
    def __init__(
        self,
        config: TrainConfig,
        components: Components,
        folder: RunFolder,
        checkpoints: Checkpoints,
        clock: Clock,
    ) -> None:
        self._config, self._components, self._folder = config, components, folder
        self._checkpoints, self._clock = checkpoints, clock

    def export(self, step: int, figures: dict[str, float]) -> dict[str, Any]:
        """Writes the policy as it stands, which is that of `step`, and an unfinished summary."""
        config, components, task = self._config, self._components, self._components.task
        facts = {
            "task": {
                "env": task.env_id,
                "env_kwargs": task.env_kwargs if _is_plain(task.env_kwargs) else None,
                "horizon": task.horizon,
                "text_encoder": config.text_encoder,
            },
            "demonstrations_sha256": task.demonstrations_hash,
        }
        with self._clock.measure("export"), uninterrupted():
            # First, so that no earlier policy's returns ever stand beside this one.
            summary = self._folder.write_summary(self._summary(step, figures))
            export_policy(components.agent.policy, self._folder.policy, facts=facts)
            if isinstance(components.agent, AIRLAgent):
                components.agent.export_reward(self._folder.reward)
            self._folder.animation.unlink(missing_ok=True)
            self._report({})
        return summary

    def finish(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Measures the SavedModel itself, on unseen starts, and completes the results."""
        config, components, task = self._config, self._components, self._components.task
        shown, film = None, None
        first = seed_for(config, SeedStream.REPORT)
        game = task.make_gymnasium, range(first, first + config.final_episodes), task.horizon
        plays = task.env_id is not None and config.final_episodes
        with contextlib.ExitStack() as stack:
            served = self._served() if plays else None
            if served and config.animation:  # First, so that filming overlaps the measuring.
                with self._clock.measure("report"):
                    film = stack.enter_context(self._film(served, first))
            with self._clock.measure("evaluate"):
                if served:
                    evaluation = evaluate(served, *game)
                    summary, shown = summary | evaluation.figures(), evaluation.episodes
                    if components.expert:
                        expert = evaluate(components.expert, *game).episodes
                        summary["expert_return"] = expert.return_mean
                elif components.held_out is not None:
                    shown = _replayed(self._served(), components.held_out)
            with self._clock.measure("report"):
                details = profiles(task.demonstrations, shown, replayed=not summary["episodes"])
                details["no_animation"] = film.wait() if film else None
        summary |= {"finished": True, "wall_seconds": self._checkpoints.wall_seconds}
        with uninterrupted():
            self._report(details, summary)
            return self._folder.write_summary(summary)

    def _film(self, policy: ServedPolicy, seed: int) -> VideoRecorder:
        task = self._components.task
        assert task.env_id is not None
        steps = min(task.horizon, _FILMED_STEPS)
        (episode,) = evaluate(policy, task.make_gymnasium, [seed], steps).episodes.episodes
        scenes = [(seed, episode.actions)]
        return VideoRecorder(
            self._folder.animation, task.env_id, task.env_kwargs, scenes, brief=True
        )

    def _served(self) -> ServedPolicy:
        policy = ServedPolicy(self._folder.policy)
        policy.check_fits(self._components.task.observation_spec, self._components.task.action_spec)
        return policy

    def _report(self, details: dict[str, Any], summary: dict[str, Any] | None = None) -> None:
        self._folder.write_details(details | {"curves": self._checkpoints.state.curves})
        pages.write_report(self._folder.report, [self._folder.record(summary)])

    def _summary(self, step: int, figures: dict[str, float]) -> dict[str, Any]:
        components, state, task = self._components, self._checkpoints.state, self._components.task
        demonstrations = task.demonstrations
        steps = demonstrations and sum(map(duration, demonstrations.episodes))
        unmeasured = ("return_mean", "return_std", "return_interval", "length_mean")
        return {
            "finished": False,
            "env": task.env_id,
            "seed": self._config.seed,
            "env_steps": state.steps if components.feed.online else 0,
            "train_steps": int(components.agent.train_step_counter.numpy()),
            "evaluation_steps": state.evaluation_steps,
            "stopped_early": state.stopped_early,
            "step_limit": components.steps,
            "selected_step": step,
            "selected_by": components.evaluator.name if components.evaluator else None,
            "episodes": 0,
            **dict.fromkeys((*unmeasured, "success_rate", "success_interval")),
            "expert_return": demonstrations and demonstrations.return_mean,
            "expert_length": steps and demonstrations and steps / len(demonstrations),
            "held_out_error": figures.get("held_out_error"),
            "training_error": figures.get("training_error"),
            "nonfinite_gradients": int(
                tf.identity(getattr(components.agent, "nonfinite_gradients", 0))
            ),
            "wall_seconds": self._checkpoints.wall_seconds,
            "seconds": self._clock.seconds,
            "history": state.history,
        }


def _is_plain(value: Any) -> bool:
    try:
        json.dumps(value)
    except TypeError:
        return False
    return True


def _replayed(policy: ServedPolicy, held_out: Demonstrations) -> Demonstrations:
    """What the policy would have done at the start of some episodes that it did not train on."""
    episodes = held_out.episodes[:_REPLAYED_EPISODES]
    size = sum(part.nbytes // len(part) for part in leaves(episodes[0].observations))
    steps = min(*map(len, episodes), _REPLAYED_STEPS, _REPLAYED_BYTES // size // len(episodes) + 1)
    seen = stacked([each(np.asarray, rows(e.observations, slice(steps))) for e in episodes])
    actions = [
        policy(
            TimeStep(np.full(len(episodes), MID if t else FIRST), (), (), rows(seen, np.s_[:, t]))
        )
        for t in range(steps)
    ]
    return Demonstrations([Episode(np.zeros(steps * len(episodes)), concatenate(actions))])
