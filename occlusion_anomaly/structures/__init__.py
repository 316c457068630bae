"""Poses, masks and judged parts. Needs NumPy and OpenCV only, so every other package may import it."""
