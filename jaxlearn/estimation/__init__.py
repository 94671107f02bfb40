"""Maximum likelihood, and inference from it, for any model."""
