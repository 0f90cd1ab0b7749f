"""Read lists of positions, and write catalogues."""
