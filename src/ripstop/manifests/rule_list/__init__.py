"""The one-line rules of a cluster: their order, and where a new one goes."""
