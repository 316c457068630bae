"""Everything between an image and its verdicts except the networks, in NumPy, so that all runtimes share it."""
