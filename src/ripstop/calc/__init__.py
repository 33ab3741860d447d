"""The calculation graph: turns changes of cluster state into each host's updates."""
