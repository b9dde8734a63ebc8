"""Ruling a GPU out without importing torch."""

import ctypes
import sys
from pathlib import Path

_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # of NVIDIA's driver, of AMD's, and of Windows under WSL
_CUDA_DRIVER = "libcuda.so.1"  # it makes its device files when it is first used; merely loading it starts nothing


def may_have_gpu() -> bool:
    """False only on a machine without any driver that torch could use. Otherwise torch must be asked."""
    if "torch" in sys.modules or any(Path(name).exists() for name in _DEVICE_FILES):
        return True
    try:
        ctypes.CDLL(_CUDA_DRIVER)
    except OSError:
        return False
    return True
