"""The sizes of real galaxies in HST's COSMOS field."""

#: Magnitudes in F814W, and the median half-light radius in arcsec at each.
MAGNITUDES = (18.5, 20.5, 22.5, 24.5)
RADII = (1.31, 0.73, 0.46, 0.26)
