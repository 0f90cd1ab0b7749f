"""Detect, measure and tabulate the sources of an image."""
