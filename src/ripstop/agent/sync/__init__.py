"""The agent's side of the controller link: membership, the feed, and the state on disk."""
