"""The tiers of one-line rules. `host.one_line` has the same names, for the hosts' side."""

import hashlib

from ripstop.policy.base import Key
from ripstop.policy.policies import Rule

RULES_TIER = "ripstop-rules"
DEFAULTS_TIER = "ripstop-defaults"
"""It comes after every built-in tier."""
ONE_LINE_TIERS = (RULES_TIER, DEFAULTS_TIER)


def digest(words: str) -> str:
    """The end of the name of a one-line rule's policy."""
    return hashlib.sha256(words.encode()).hexdigest()[:10]


def is_one_line(holder: Key, rule: Rule) -> bool:
    """Its origin is then its own words. That of a rule which was edited by hand is a file."""
    return holder.name.startswith(ONE_LINE_TIERS) and holder.name.endswith(digest(rule.origin.file))
