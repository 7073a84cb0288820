"""PyTorch on any OpenCL device, as `"ocl"`, and wavefill's kernels on CUDA and ROCm tensors."""

import importlib

from . import _startup

_startup.check_build()
if _startup.wants_device():
    importlib.import_module(".ocl", __name__)
