"""Makes an agent's own network act as an exported policy does."""

from collections.abc import Iterable, Sequence

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent

from tfgail.agents.gradient_updater import trainable_variables
from tfgail.agents.stock import traits_of
from tfgail.assembly.distillation import distil
from tfgail.assembly.source import Source, greedy_variables
from tfgail.core.demonstrations import Demonstrations
from tfgail.core.errors import UserError, notice
from tfgail.networks.actor import Actor
from tfgail.networks.backbones.text import TextEmbedding
from tfgail.storage import names
from tfgail.training.resumption import clips


def take_over(agent: TFAgent, source: Source, episodes: Demonstrations, seed: int) -> None:
    """Copies the weights that fit and, unless that is enough, fits the network to the source.

    The exploration stays the new run's own.

    Args:
        agent: The agent, which has not been initialised.
        source: The policy to act like.
        episodes: Observations with the source's actions.
        seed: Seeds the fitting.
    """
    traits, own = traits_of(agent), greedy_variables(agent)
    initial, actor = names.values_of(own), traits.actor() if traits.actor else None
    copied = _copy(source, agent, actor, own)
    is_offline = traits.data == "offline"
    keeps_statistics = not (actor and is_offline and clips(actor, episodes))
    if len(copied) == len(own) and keeps_statistics and source.acts_like(agent, episodes):
        return
    if actor is None:
        raise UserError(
            f"{source.path} is another kind of network, and this agent has no policy network that "
            "tfgail can clone into. Use the settings of that run's network."
        )
    # A reinforcement learner explores around its output layer, which must be its own.
    keeps_weights = is_offline and any(own[name].trainable for name in copied)
    reset = _ids(own.values() if not keeps_weights else ())
    reset |= _ids(actor.preprocessor.variables if not keeps_statistics else ())
    for name in (name for name, variable in own.items() if id(variable) in reset):
        own[name].assign(initial[name])
    normalizer = actor.preprocessor.normalizer
    if normalizer is not None and not normalizer.count.numpy():
        actor.preprocessor.fit(episodes)

    # Copied layers stay as they are, but for the output's, as long as their inputs do.
    outputs = (x for x in (actor.projection, actor.head) if isinstance(x, tf.Module))
    frozen = _ids(own[name] for name in copied if keeps_weights and keeps_statistics)
    frozen -= _ids(variable for module in outputs for variable in module.trainable_variables)
    frozen |= _ids(actor.exploration_variables)
    distil(actor, [x for x in trainable_variables(actor) if id(x) not in frozen], episodes, seed)
    notice(
        f"The weights of {source.path} were copied where they fit. The network, or the range of "
        f"the data, differs, so it was then fitted to that policy's actions in {len(episodes)} "
        "episodes."
        if keeps_weights
        else f"{source.path} is another kind of network, so its actions in {len(episodes)} "
        "episodes were cloned instead of its weights copied."
    )


def _copy(
    source: Source, agent: TFAgent, actor: Actor | None, own: dict[str, tf.Variable]
) -> set[str]:
    """Copies each weight that has the same place and shape, and returns those places."""
    weights, name_of = source.weights_for(agent), {id(x): name for name, x in own.items()}
    for layer in actor.submodules if actor else ():
        if isinstance(layer, TextEmbedding) and name_of.get(id(layer.embeddings)) in weights:
            name = name_of[id(layer.embeddings)]
            weights[name] = weights[name][_rows(source.vocabulary(len(weights[name])), layer.words)]
    copied = {name for name in own if name in weights and own[name].shape == weights[name].shape}
    names.assign_by_name(*({name: each[name] for name in copied} for each in (own, weights)))
    return copied


def _rows(known: Sequence[str], words: Sequence[str]) -> list[int]:
    """Returns each word's row among the known ones. A new word starts as an unknown one did."""
    added, lost = set(words) - set(known), set(known) - set(words)
    if added or lost:
        notice(
            f"The vocabulary gains {len(added):,} words and loses {len(lost):,}, which these "
            "demonstrations lack. The other words keep their embeddings."
        )
    rows = {word: row for row, word in enumerate(known)}
    return [rows.get(word, 0) for word in words]


def _ids(variables: Iterable[tf.Variable]) -> set[int]:
    return set(map(id, variables))
