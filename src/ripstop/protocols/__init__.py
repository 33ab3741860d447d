"""The RPC protocols between agents, controllers and the command line, and their clients."""
