"""Address management: who holds which address, and which one a new workload gets."""
