"""Rules for Python's builtins, its numbers and its standard library."""

from tensorkit.lanes.rules.python import builtins, containers, messages, numbers  # noqa: F401
