"""The cluster's CA, its records of certificates and join tokens, and who may call what."""
