"""FITS files in and out: layouts, units, coordinates and provenance."""
