"""From the desired state to a ruleset in the neutral form, in proportion to what changed."""
