"""What any program needs. It imports only the standard library, and every package may use it."""
