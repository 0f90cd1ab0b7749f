"""The two filters whose responses define the level and the whiteness of the noise.

The whiteness is the noise at the scale of a pixel over that at the scale of the seeing. It is 1 for
uncorrelated pixels, and less after resampling.
"""

import numpy as np

#: Applied along both axes, this passes the scale of the seeing. It rejects smooth light and
#: stripes, and lies below the frequencies that resampling damps.
SEEING_BAND = np.array([1, 2, -1, -4, -1, 2, 1]) / np.sqrt(28)
#: Applied along both axes, this passes the scale of one pixel.
PIXEL_BAND = np.array([1, -2, 1]) / np.sqrt(6)
