"""Handlers for other libraries' arrays, each imported on first use."""
