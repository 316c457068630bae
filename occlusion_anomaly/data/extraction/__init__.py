"""Cut parts out of photos, and align them."""
