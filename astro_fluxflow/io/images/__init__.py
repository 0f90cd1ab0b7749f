"""Read input images: their layouts, units, weights and masks."""
