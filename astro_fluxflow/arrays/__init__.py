"""Windows, out-of-core images, meshes and resampling."""
