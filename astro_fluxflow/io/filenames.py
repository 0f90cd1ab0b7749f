"""What a file's name says of it."""

import re

FITS_ENDING = re.compile(r"(\.(?:fits?|fts))?(\.(fz|gz|bz2|xz|zip))?$", re.IGNORECASE)
MAP_NAME = re.compile(r"[._-](wht|wgt|weight|invvar|ivar|rms|var|variance|sigma)\.f", re.IGNORECASE)
