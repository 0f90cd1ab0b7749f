"""The result of super-resolution, and its FITS file."""
