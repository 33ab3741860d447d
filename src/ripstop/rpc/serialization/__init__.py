"""The serialization layer: how arguments and results become bytes."""
