"""Herding and informational cascades."""

__all__: list[str] = []
