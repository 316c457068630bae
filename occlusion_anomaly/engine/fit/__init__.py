"""The stages of `fit`."""
