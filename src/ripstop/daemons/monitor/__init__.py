"""The HTTP routes by which a daemon is watched: metrics, health and readiness."""
