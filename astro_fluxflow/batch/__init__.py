"""Many inputs in one call, here or on Dask."""
