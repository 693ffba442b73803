"""One run, from its settings to an exported policy and a summary."""

import dataclasses
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfgail.agents.airl import AIRLAgent
from tfgail.core.clock import Clock
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import notice
from tfgail.feeds.feed import Sources
from tfgail.policies.expert import Expert
from tfgail.policies.export import export_policy
from tfgail.policies.served import ServedPolicy
from tfgail.training.assembly import Use, assemble, seed_for
from tfgail.training.checkpoints import Checkpoints
from tfgail.training.job import Job
from tfgail.training.loop import Hook, run_loop
from tfgail.training.monitor import Monitor
from tfgail.training.play import play, returns_of
from tfgail.training.run_folder import RunFolder
from tfgail.training.selection import Selection


class Run:
    """Making one checks the settings and builds the parts; `execute` touches the disk.

    Args:
        job: The settings.
        name: Starts the folder's name where the job gives no `root_dir`.
        started: The `time.monotonic` from which wall time counts; by default, now.
    """

    def __init__(self, job: Job, name: str = "run", started: float | None = None) -> None:
        self._started = started or time.monotonic()
        self._job = job
        self._parts = assemble(job)
        subject = self._parts.task.env_id or Path(job.demos or "").stem
        default = Path("runs", re.sub(r"[^\w.-]", "-", f"{name}_{subject}_seed{job.seed}"))
        self.folder = RunFolder(Path(job.root_dir or default).expanduser())
        self.clock = Clock()

    @property
    def steps_taken(self) -> int:
        return self._state.steps

    def execute(
        self, settings: Mapping[str, str], config: str, hooks: Sequence[Hook] = ()
    ) -> dict[str, Any]:
        """Trains, or resumes, and returns the summary.

        On Ctrl-C it saves, exports the best policy so far, and lets the interrupt through.

        Args:
            settings: What must be the same for this run to continue the folder's.
            config: The text of operative_config.gin.
            hooks: Called after every update, besides the run's own.
        """
        job, parts = self._job, self._parts
        identity = {
            "env": parts.task.env_id,
            "seed": job.seed,
            "demonstrations": parts.task.demonstrations_hash(),
        }
        with self.folder.claim({**settings, **identity}):
            self._checkpoints = Checkpoints(
                self.folder.checkpoints,
                parts.agent,
                seconds=job.checkpoint_seconds,
                started=self._started,
            )
            self._state = self._checkpoints.state
            summary = self.folder.read_summary()
            if summary and self._is_finished(summary):
                notice(f"{self.folder.root} is already finished, and is left as it is.")
                return summary
            if self._checkpoints.resumed:
                notice(f"Resuming {self.folder.root} from step {self._state.steps:,}.")
            self.folder.write_config(config)
            selected_step, figures = self._train(hooks)
            return self._export(selected_step, figures, finished=True)

    def _is_finished(self, summary: dict[str, Any]) -> bool:
        steps = summary["env_steps" if self._parts.feed.online else "train_steps"]
        enough = steps >= self._parts.steps or summary["stopped_early"]
        return summary["finished"] and enough and self.folder.policy.exists()

    def _train(self, extra_hooks: Sequence[Hook]) -> tuple[int, dict[str, float]]:
        """Leaves the policy with the weights to export, and returns their step and figures."""
        job, parts, state = self._job, self._parts, self._state
        with self.clock.measure("initialize"):
            if not self._checkpoints.resumed:
                parts.start()
        sources = Sources(
            parts.agent,
            parts.task.make_environment,
            parts.training_data,
            hide_rewards=job.imitation,
            seed=seed_for(job, Use.FEED, state.steps),
            clock=self.clock,
            expert=parts.expert,
            horizon=parts.task.horizon,
            steps=state.steps,
        )
        selection = None
        try:
            with (
                parts.feed.open(sources) as batches,
                Monitor(self.folder.events, state, parts.steps) as monitor,
            ):
                selection = self._selection(monitor.report)
                own: list[Hook | None] = [monitor, selection, self._checkpoints]
                hooks = [*filter(None, own), *extra_hooks]
                if selection:
                    selection.evaluate()
                run_loop(
                    parts.agent,
                    batches,
                    hooks,
                    state,
                    parts.steps,
                    self.clock,
                    online=parts.feed.online,
                )
                if selection:
                    selection.evaluate()
        except KeyboardInterrupt:
            self._checkpoints.save()
            self._export(selection.adopt_leader() if selection else state.steps, {}, finished=False)
            notice(
                f"Saved at step {state.steps:,}; {self.folder.policy} is the best policy so far."
            )
            raise
        self._checkpoints.save()
        return selection.adopt_winner() if selection else (state.steps, {})

    def _selection(self, report: Callable[[dict[str, float]], None]) -> Selection | None:
        job, parts = self._job, self._parts
        if parts.judge is None:
            return None
        return Selection(
            parts.agent.policy,
            parts.judge,
            self._state,
            interval=max(parts.steps // job.evaluations, 1),
            patience=job.patience,
            report=report,
            clock=self.clock,
        )

    def _export(self, step: int, figures: dict[str, float], *, finished: bool) -> dict[str, Any]:
        parts, state, task = self._parts, self._state, self._parts.task
        with self.clock.measure("export"):
            export_policy(parts.agent.policy, self.folder.policy)
            if isinstance(parts.agent, AIRLAgent):
                parts.agent.export_reward(self.folder.reward)
        summary: dict[str, Any] = {
            "finished": False,
            "env": task.env_id,
            "seed": self._job.seed,
            "env_steps": state.steps if parts.feed.online else 0,
            "train_steps": int(parts.agent.train_step_counter),
            "evaluation_steps": state.evaluation_steps,
            "stopped_early": state.stopped_early,
            "selected_step": step,
            "selected_by": parts.judge.name if parts.judge else None,
            "episodes": 0,
            "return_mean": None,
            "return_std": None,
            "length_mean": None,
            "expert_return": task.demonstrations and task.demonstrations.return_mean,
            "held_out_error": figures.get("held_out_error"),
            "wall_seconds": self._checkpoints.wall_seconds,
            "seconds": self.clock.seconds,
            "history": state.history,
        }
        # Written twice, so that no earlier policy's returns ever stand beside this one.
        written = self.folder.write_summary(summary)
        if not finished:
            return written
        with self.clock.measure("evaluate"):
            summary |= self._returns()
        summary |= {"finished": True, "wall_seconds": self._checkpoints.wall_seconds}
        return self.folder.write_summary(summary)

    def _returns(self) -> dict[str, Any]:
        """Plays the SavedModel itself, on Gymnasium's own simulator and on unseen starts."""
        count, task = self._job.final_episodes, self._parts.task
        if task.env_id is None or not count:
            return {}
        task = dataclasses.replace(task, use_envpool=False)

        def episodes_of(policy: Expert) -> Demonstrations:
            with task.make_environment(count, seed_for(self._job, Use.REPORT)) as env:
                return play(env, policy, task.horizon)

        episodes, expert = episodes_of(ServedPolicy(self.folder.policy)), self._parts.expert
        returns = returns_of(episodes)
        return {
            "episodes": count,
            "return_mean": float(returns.mean()),
            "return_std": float(returns.std()),
            "length_mean": episodes.num_steps / count,
        } | ({"expert_return": episodes_of(expert).return_mean} if expert else {})
