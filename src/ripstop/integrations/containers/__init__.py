"""What the integrations of podman and Docker share."""
