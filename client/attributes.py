"""What a run tells guidance of its case."""

import logging
from collections.abc import Mapping

from habitus.client.serialization import Snapshot
from habitus.schemas.plain import Json, Label

log = logging.getLogger("habitus.client")
Attributes = Mapping[str, Label]


def as_labels(attributes: Attributes | None) -> Json:
    """A copy. What habitus would refuse is left out, since guidance must not fail a run."""
    if not attributes:
        return {}
    if not isinstance(attributes, Mapping):
        raise TypeError(f"attributes: must be values by name, not a {type(attributes).__name__}")
    labels: Json = Snapshot(dict(attributes)).data
    if nested := [name for name, value in labels.items() if isinstance(value, list | dict)]:
        log.warning("attributes: %s left out; give numbers, texts or truth values", nested)
    return {name: value for name, value in labels.items() if name not in nested}
