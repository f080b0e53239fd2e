"""Python function -> graph -> engine."""
