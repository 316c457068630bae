"""`refine`: go on from a model with corrected verdicts, or with a new part type."""
