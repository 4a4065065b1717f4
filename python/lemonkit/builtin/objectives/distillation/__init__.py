"""Distillation from a frozen teacher. `objective.py` is the way in."""
