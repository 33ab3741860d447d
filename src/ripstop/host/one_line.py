"""What a host knows of one-line rules: only the names of their policies."""

COUNTED = ("ripstop-rules.", "ripstop-defaults.")
"""The kernel counts the hits of the policies whose names start so."""
PARTIAL = ("ripstop-rules.", "ripstop-defaults.port-")
"""These leave open whatever they do not name, and so protect no host."""
ALLOWING = ("ripstop-rules.allow-",)
"""These close nothing at all."""
