"""Compare an image with a sharper reference: residuals and the paper's metrics."""
