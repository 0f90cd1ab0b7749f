"""Estimate the PSF of a coadd, from its stars or from a file."""
