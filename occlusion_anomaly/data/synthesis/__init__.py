"""Synthetic defects, foreign objects, backgrounds, rotation and paste."""
