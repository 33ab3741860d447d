"""The client's connections, which carry encoded calls (Hadoop's ipc.Client)."""
