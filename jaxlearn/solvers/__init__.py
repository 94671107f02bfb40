"""Markets, planners, and how their answers move with the parameters."""
