"""Authentication over TCP: identities, credentials, TLS, and joining a cluster."""
