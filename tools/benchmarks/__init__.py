"""What the benchmark scripts in this folder's parent run. It is not part of the installed package."""
