"""Reads an export's weights by the names that an agent's policy has for them."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf_agents.agents.tf_agent import TFAgent

from tfgail.core.demonstrations import Demonstrations
from tfgail.core.episode import leaves
from tfgail.evaluation.replay import relabel
from tfgail.export.served import ServedPolicy
from tfgail.networks.transformer.text_embedding import TextEmbedding
from tfgail.policies.acting_policy import ActingPolicy
from tfgail.policies.function_policy import FunctionPolicy
from tfgail.policies.py_policies import as_py_policy
from tfgail.storage import names
from tfgail.storage.migrations import positions

# Only some agents have these variables, which do not affect the greedy action.
EXPLORATION = ("log_std", "epsilon")


def exported_weights(source: ServedPolicy, agent: TFAgent) -> names.Weights:
    """Returns those of the export's weights that have a name in the agent's policy."""
    keys, own = source.card.get("variables"), names.policy_variables(agent)
    if keys is None:
        stored = positions.exported_variables(agent, source.variables)
    else:
        stored = dict(zip(keys, source.variables, strict=False))
    return {key: x.numpy() for key, x in stored.items() if key in own}


def text_embeddings(agent: TFAgent) -> list[TextEmbedding]:
    """Returns the policy's layers that hold a vector for each word of a vocabulary."""
    actor = getattr(agent.policy, "actor", None)
    return [x for x in getattr(actor, "submodules", ()) if isinstance(x, TextEmbedding)]


def exported_vocabulary(source: ServedPolicy, size: int) -> list[str] | None:
    """Returns the word of each of an embedding's `size` rows, which the export's graph holds."""
    tables = (x.tolist() for x in _text_constants(source) if x.shape == (size,) and x[0] == b"")
    return next(([word.decode() for word in table] for table in tables), None)


def acts_like(agent: TFAgent, source: ServedPolicy, episodes: Demonstrations) -> bool:
    """Returns whether both take the same actions on those observations, apart from near ties."""
    policy = agent.policy
    with source.acting_as(policy):
        episodes = relabel(FunctionPolicy(source), episodes)
    if isinstance(policy, ActingPolicy):
        policy = policy.greedy()
    found = relabel(as_py_policy(policy, 0), episodes)
    return np.isclose(_actions(found), _actions(episodes), 1e-3, 1e-3).mean() > 0.99


def _actions(episodes: Demonstrations) -> np.ndarray:
    return np.concatenate(
        [x for episode in episodes.episodes for x in leaves(episode.actions)], None
    )


def _text_constants(source: ServedPolicy) -> Iterator[np.ndarray]:
    model = SavedModel.FromString((source.path / "saved_model.pb").read_bytes())
    for node in model.meta_graphs[0].graph_def.node:
        if node.op == "Const" and node.attr["dtype"].type == tf.string.as_datatype_enum:
            yield tf.make_ndarray(node.attr["value"].tensor)
