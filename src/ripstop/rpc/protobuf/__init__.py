"""Protocols that come from protobuf services: a user's own, and ProtocolMetaInfo."""
