"""Build the accelerator. If that fails, as it does with no compiler, the rest still installs."""

from glob import glob

import numpy
from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "componentvec._speedups._native",
            sorted(glob("componentvec/_speedups/*.c")),
            depends=["componentvec/_speedups/speedups.h"],
            include_dirs=[numpy.get_include()],
            optional=True,
        )
    ]
)
