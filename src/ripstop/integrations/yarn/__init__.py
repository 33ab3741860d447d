"""YARN: container executors that start every container in a network namespace of its own."""


class YarnSetupError(Exception):
    """Its text says what is wrong and what to do."""
