"""Learning and equilibrium in finite games."""

__all__: list[str] = []
