"""Use an optimizer that knows nothing of names, `cma`, through `flat_function`."""

import cma
import numpy as np

import componentvec as cv
from componentvec import ComponentVector

t = np.linspace(0, 4, 60)
truth = ComponentVector(wave={"height": 2, "frequency": 3}, decay=0.5)


def signal(p):
    return p.wave.height * np.sin(p.wave.frequency * t) * np.exp(-p.decay * t)


def loss(p):
    return np.mean((signal(p) - signal(truth)) ** 2)


start = ComponentVector(wave={"height": 1, "frequency": 2}, decay=0.1)
options = {"seed": 1, "verbose": -9, "bounds": [0, 10]}
best, _ = cma.fmin2(cv.flat_function(loss, start.axis), start.data, 0.5, options)
found = ComponentVector(best, start.axis)
assert np.allclose(found, truth, atol=1e-4)
print(found)
