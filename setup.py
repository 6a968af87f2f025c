"""Build the accelerator. If that fails, as it does with no compiler, the rest still installs."""

import re
from glob import glob
from pathlib import Path

import numpy
from setuptools import Extension, setup

# A package index cannot follow a link into the repository, so there each names its file instead.
readme = re.sub(r"!\[.*\n\n", "", Path("README.md").read_text(encoding="utf-8"))
readme = re.sub(r"\[([^][]+)\]\((?!http)([^)#]+)[^)]*\)", r"\1 (`\2`)", readme)
readme += "\nThose files are in the source distribution.\n"

setup(
    long_description=readme,
    long_description_content_type="text/markdown",
    ext_modules=[
        Extension(
            "componentvec._speedups._native",
            sorted(glob("componentvec/_speedups/*.c")),
            depends=["componentvec/_speedups/speedups.h"],
            include_dirs=[numpy.get_include()],
            optional=True,
        )
    ],
)
