"""The cluster's CA, and its records of certificates and join tokens."""
