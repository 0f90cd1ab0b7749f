"""Files in and out: input images, our output and tables, with what they all use."""
