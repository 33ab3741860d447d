"""One-line rules in a cluster: their order, where a new one goes, and what it will not do."""
