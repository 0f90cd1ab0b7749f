"""The forward operator, and the PSF stamps and kernels that it is built from."""
