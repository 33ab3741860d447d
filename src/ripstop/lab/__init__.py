"""A throw-away cluster in network namespaces."""


class LabError(Exception):
    """The lab cannot be built here, or it broke. The message says what to do."""
