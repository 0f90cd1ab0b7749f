"""The sky level, the noise and the bad pixels of an image, measured on plain arrays."""
