"""Random histories: one path is written by the model, and the engine runs millions."""
