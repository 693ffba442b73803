"""Reads demonstrations in the form that an exported policy takes."""

from collections.abc import Mapping
from typing import Any

from tfgail.assembly.task import load_and_describe, with_embeddings
from tfgail.core.demonstrations import Demonstrations
from tfgail.data.cleaning.stage import Cleaned, clean
from tfgail.data.conform import conform_to_specs
from tfgail.data.load import matched_to_policy
from tfgail.data.mixing import with_word_order
from tfgail.data.subset import subset
from tfgail.export.exported_py_policy import exported_specs
from tfgail.export.served import ServedPolicy
from tfgail.networks.pretrained import pinned
from tfgail.networks.sentences import SentenceEncoder


def load_for_policy(
    policy: ServedPolicy,
    source: Any,
    reading: Mapping[str, Any],
    choosing: Mapping[str, Any],
    action_spec: Any,
) -> Demonstrations:
    """Returns the episodes of `read_for_policy` that the arguments of `subset` choose."""
    return subset(read_for_policy(policy, source, reading, action_spec).demonstrations, **choosing)


def read_for_policy(
    policy: ServedPolicy,
    source: Any,
    reading: Mapping[str, Any],
    action_spec: Any,
    *,
    in_bounds: bool = True,
) -> Cleaned:
    """Returns cleaned episodes with the policy's shapes, units, embeddings and action words.

    Args:
        policy: The exported policy.
        source: What `load_demonstrations` takes.
        reading: Its further arguments.
        action_spec: The spec that actions are conformed to, or None to drop them.
        in_bounds: If false, actions that the policy cannot take are kept as they are.
    """
    observation_spec = exported_specs(policy.path).observation
    name = policy.full_description.get("task", {}).get("text_encoder")
    words = policy.full_description.get("action_names")
    # With a spec, the loader would ask for the order of the words, which the policy knows.
    loaded = load_and_describe(source, reading, None if words else observation_spec)
    cleaned = clean(matched_to_policy(loaded, policy.full_description, reading), ask=False)
    with pinned(dict(policy.full_description.get("task", {}).get("revisions") or {})):
        encoder = SentenceEncoder(name) if name else None
    loaded = with_embeddings(cleaned.announced(), encoder)
    loaded = with_word_order(loaded, words)
    fitted = conform_to_specs(loaded, observation_spec, action_spec, in_bounds=in_bounds)
    return cleaned._replace(demonstrations=fitted)
