import pytest
import torch

from batchmill.ops import buffers


@pytest.mark.parametrize("hold", [lambda t: t[1, 5:], torch.Tensor.numpy, torch.Tensor.untyped_storage])
def test_memory_is_reused_only_once_nothing_refers_to_it(hold):
    def new():
        return buffers.empty((2, buffers.SMALLEST), torch.int64, torch.device("cpu"))

    buffers._idle.clear()
    tensor = new()
    address, held = tensor.data_ptr(), hold(tensor)
    del tensor
    other = new()
    assert other.data_ptr() != address
    del held
    assert len(buffers._idle) == 1
    assert new().data_ptr() == address
