"""NVIDIA's compiler, which needs no GPU."""

from importlib import metadata

import pytest


def compile_with_nvrtc(source, *options):
    nvrtc = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    try:
        runtime = metadata.distribution("nvidia-cuda-runtime-cu12")
    except metadata.PackageNotFoundError:
        pytest.skip("no CUDA headers here")
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(
            program, [f"-I{runtime.locate_file('nvidia/cuda_runtime/include')}", *options]
        )
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    return nvrtc.getPTX(program), nvrtc.getProgramLog(program)
