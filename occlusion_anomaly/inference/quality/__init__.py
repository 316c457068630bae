"""Whether a frame is enough like the model's photos to be judged, and how to make it so."""
