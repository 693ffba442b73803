"""The collector and the evaluator. Each works until the learner ends the run."""

import contextlib
import secrets
import time
from collections.abc import Iterator

import tensorflow as tf

from tfgail.agents.common import assign
from tfgail.core import interrupts
from tfgail.core.clock import Clock
from tfgail.core.errors import LOGGER, UserError
from tfgail.core.watchdog import watching
from tfgail.feeds.exchange import CANDIDATES, JUDGEMENTS, ROLLOUTS, WEIGHTS, Exchange, Note
from tfgail.feeds.feed import Sources
from tfgail.feeds.gatherer import shared_variables
from tfgail.feeds.link import Lost, polls
from tfgail.feeds.pulse import BEAT_SECONDS, Listener
from tfgail.training.assembly import assemble, assemble_collector
from tfgail.training.crew import collector_terms, evaluator_terms, online_feed
from tfgail.training.job import Job
from tfgail.training.selection import judged_variables


@contextlib.contextmanager
def _joined(job: Job) -> Iterator[tuple[Exchange, Listener]]:
    assert job.server is not None
    exchange = Exchange(job.server)
    listener = Listener(exchange, job.wait_seconds)
    with listener.in_background(), watching(job.stall_seconds):
        yield exchange, listener


def collect(job: Job) -> None:
    assert job.feed is not None
    feed = online_feed(job.feed())
    # Not from the run's seed, which the other collectors share. And only once, since seeding
    # TensorFlow destroys a variable container's client.
    tf.random.set_seed(secrets.randbits(30))
    task, agent = assemble_collector(job)
    feed.check(agent)
    terms, variables = collector_terms(task, feed, agent), shared_variables(agent)

    def next_weights(learner: Note) -> Note | None:
        """Waits until the learner has less than a round waiting. None means a new learner."""
        for _ in polls():
            interrupts.check()
            if listener.terms(terms)["sitting"] != learner["sitting"]:
                break
            with contextlib.suppress(Lost):
                sizes = exchange.sizes()
                wanted = sizes[WEIGHTS] and sizes[ROLLOUTS] < learner["backlog"]
                if wanted and (note := exchange.pull_weights(learner["sitting"], variables)):
                    return note
        return None

    with _joined(job) as (exchange, listener):
        while learner := listener.terms(terms):
            seed, count = secrets.randbits(30), learner["environments"]
            LOGGER.info("Collecting from %d of %s, with seed %d.", count, task.env_id, seed)
            sources = Sources(
                agent,
                task.make_environment,
                None,
                hide_rewards=learner["imitation"],
                seed=seed,
                clock=Clock(),
                horizon=learner["horizon"],
            )
            with task.make_environment(count, seed) as env:
                play = feed.collector(sources, env)
                while note := next_weights(learner):
                    rollout = play(note["at_random"])
                    with contextlib.suppress(Lost):
                        exchange.send(ROLLOUTS, note, tf.nest.flatten(rollout))


def evaluate(job: Job) -> None:
    parts = assemble(job)
    terms, variables = evaluator_terms(job, parts), judged_variables(parts.agent)
    if parts.judge is None:
        raise UserError(
            "With tfgail.train.evaluations = 0 there is nothing for an evaluator to do."
        )
    with _joined(job) as (exchange, listener):
        while True:
            interrupts.check()
            sitting = listener.terms(terms)["sitting"]
            with contextlib.suppress(Lost):
                sizes = exchange.sizes()
                if sizes[CANDIDATES]:
                    note, weights = exchange.receive(CANDIDATES)
                    if note["sitting"] == sitting:
                        assign(variables, weights)
                        judgement = parts.judge()
                        exchange.send(JUDGEMENTS, note | {"judgement": judgement})
                        figures = (f"{name} {x:.4g}" for name, x in judgement.figures.items())
                        LOGGER.info("Step %s: %s", f"{note['step']:,}", ", ".join(figures))
                    continue
                if not sizes[JUDGEMENTS]:
                    exchange.send(JUDGEMENTS, {"sitting": sitting})  # Hello
            time.sleep(BEAT_SECONDS)
