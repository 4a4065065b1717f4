"""The size and the coordinates of the demo's images."""

import numpy as np
from numpy.typing import NDArray

FloatImage = NDArray[np.float32]
WIDTH, HEIGHT = 480, 300
# Each pixel's position from the image's centre, in image heights.
Y, X = (np.mgrid[:HEIGHT, :WIDTH].astype(np.float32) - [[[HEIGHT / 2]], [[WIDTH / 2]]]).astype(np.float32) / HEIGHT
