"""PyTorch on any OpenCL device, as `"ocl"`, and wavefill's kernels on CUDA and ROCm tensors."""

from . import _startup

_startup.check_build()

# These imports load the library, so they must follow the check.
from ._bench import bench  # noqa: E402
from .functional import grouped_mm  # noqa: E402
from .recording import record  # noqa: E402
from .rnn import GRU, LSTM  # noqa: E402
from .tuning import last_plan_source, tuning_status  # noqa: E402

__all__ = [
    "GRU",
    "LSTM",
    "bench",
    "grouped_mm",
    "last_plan_source",
    "record",
    "tuning_status",
]

_startup.offer_device()
