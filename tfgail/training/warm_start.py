"""Starts an agent from another run's policy."""

from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.base import ActorAgent
from tfgail.core.errors import UserError, notice
from tfgail.envs.task import Task
from tfgail.evaluation.episodes import play_episodes
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.policies.served import ServedPolicy

_EPISODES = 32


class WarmStart:
    """Initialises `agent` from the policy at `path` when called. The constructor checks both."""

    def __init__(self, path: str, agent: TFAgent, task: Task, seed: int) -> None:
        learner = getattr(agent, "generator", agent)
        if not isinstance(learner, ActorAgent):
            raise UserError(
                f"--init_from can start tfgail's agents only, not {type(learner).__name__}."
            )
        if task.env_id is None:
            raise UserError("--init_from needs --env, where the policy shows what it does.")
        self._source = ServedPolicy(path)
        self._source.check_fits(task.observation_spec, task.action_spec)
        self._learner, self._task, self._seed = learner, task, seed

    def __call__(self) -> None:
        with self._task.make_environment(_EPISODES, self._seed) as env:
            episodes = play_episodes(env, FunctionPolicy(self._source), self._task.horizon)
        if not self._learner._start_from(self._source.variables, episodes):
            notice(
                f"{self._source.path} is another kind of network, so its actions in {_EPISODES} "
                "episodes were cloned instead of its weights copied."
            )
