"""Catalogues, residuals against a reference image, and the paper's metrics."""
