"""The tiers of one-line rules. `host.one_line` has the same names, for the hosts' side."""

RULES_TIER = "ripstop-rules"
DEFAULTS_TIER = "ripstop-defaults"
"""It comes after every built-in tier."""
ONE_LINE_TIERS = (RULES_TIER, DEFAULTS_TIER)
