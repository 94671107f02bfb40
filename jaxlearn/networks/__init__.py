"""Learning in networks."""

__all__: list[str] = []
