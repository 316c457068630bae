"""Trainers, the solver, and `fit`."""
