"""`RewardAgent` with rewards other than a discriminator's."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from tests import cue_task, helpers
from tests.agents.test_gail import Recorder
from tests.helpers import LAST, MID
from tfgail import Demonstrations, Episode, Reward, RewardAgent, UserError
from tfgail.storage.names import named_variables

EXPERIENCE = helpers.trajectory(
    [[[1, 0], [3, 0], [9, 0]]], [[0, 0, 0]], step_type=[[MID, MID, LAST]], reward=[[5, 6, 7]]
)


class Nearness(Reward):
    """Pays for nearing the expert's mean, and counts the steps that it has learned from."""

    reads_next_observation = True

    def __init__(self, generator, demonstrations):
        super().__init__(generator, demonstrations)
        self.goal = np.float32(demonstrations.episodes[0].observations.mean(0))
        self.steps = tf.Variable(0.0)

    def __call__(self, steps, task_reward):
        assert task_reward is None
        now, later = (tf.norm(x - self.goal, axis=-1) for x in (steps[0], steps.next_observation))
        return now - later

    def update(self, steps, weights):
        return LossInfo(tf.constant(0.5), {"steps": self.steps.assign_add(tf.reduce_sum(weights))})


def test_a_reward_of_ones_own_pays_the_generator_learns_and_is_stored():
    shown = Demonstrations([Episode(np.float32([[4, 0], [4, 0]]), np.zeros(2, int))])
    agent = RewardAgent(Recorder(), shown, reward=Nearness)
    info = agent.train(EXPERIENCE)
    np.testing.assert_allclose(agent.generator.given.reward, [[2, -4, 0]])
    assert float(info.extra.reward["steps"]) == named_variables(agent)["reward/steps"].numpy() == 2
    assert float(info.extra.reward_loss) == 0.5 and float(info.extra.reward_mean) == -1
    assert agent.traits.learns_from_reward is False


def test_only_the_tasks_reward_is_given_the_environments_and_says_so():
    agent = RewardAgent(Recorder())
    agent.train(EXPERIENCE)
    np.testing.assert_array_equal(agent.generator.given.reward, [[5, 6, 0]])
    assert agent.traits.learns_from_reward


class OneForEachRow(Reward):
    def __call__(self, steps, task_reward):
        return tf.zeros([1])


@pytest.mark.parametrize(
    ("reward", "message"),
    [("logit", "subclass of tfgail.Reward"), (OneForEachRow, "one reward for each step")],
)
def test_a_wrong_reward_is_refused(reward, message):
    with pytest.raises(UserError, match=message):
        RewardAgent(Recorder(), reward=reward).train(EXPERIENCE)


@gin.configurable
class GreatestCue(Reward):
    def __call__(self, steps, task_reward):
        return tf.gather(steps.observation, steps.action, batch_dims=2)


def test_a_run_learns_from_a_registered_reward_and_imitation_refuses_the_tasks(tmp_path):
    wrapper, own = "tfgail.train.agent = @tfgail.RewardAgent", "RewardAgent.reward = @GreatestCue"
    flags = {"env": cue_task.env_id("discrete"), "evaluations": 0, "final_episodes": 10}
    flags |= {"demos": cue_task.demonstrations("discrete", episodes=2), "steps": 12_000}
    with pytest.raises(UserError, match="learns from the environment's reward"):
        helpers.run_job("gail_a2c from_scratch", tmp_path / "task", wrapper, **flags)
    summary = helpers.run_job("gail_a2c from_scratch", tmp_path / "own", wrapper, own, **flags)
    assert summary["return_mean"] > 7.5
