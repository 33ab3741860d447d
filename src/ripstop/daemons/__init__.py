"""Assembles and runs the controller, the agent and `up`, each in a safe order."""
