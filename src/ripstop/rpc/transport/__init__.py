"""The transport layer: addresses, the wire format, and the handshake that opens a connection."""
