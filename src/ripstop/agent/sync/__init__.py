"""The agent's connection to the controller: membership, the feed, and the state on disk."""
