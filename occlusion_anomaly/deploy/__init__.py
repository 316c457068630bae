"""ONNX export, quantisation, and the check that they change no verdicts."""
