"""Follow parts through a video, and give each one verdict."""
