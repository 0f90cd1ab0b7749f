"""Super-resolution of whole fields: preparation, tiling and the result."""
