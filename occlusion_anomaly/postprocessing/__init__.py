"""All of inference but the networks, in NumPy, so that every backend shares it."""
