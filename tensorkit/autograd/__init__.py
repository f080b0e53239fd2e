"""Tensors, their creation, and reverse-mode differentiation."""

__all__: list[str] = []
