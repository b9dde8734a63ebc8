"""A question that a runner can put to a worker without loading torch itself."""


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()
