"""Training, calibration and the PyTorch runtime."""
