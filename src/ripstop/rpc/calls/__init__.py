"""The function call layer: protocol classes, and proxies that retry and fail over."""
