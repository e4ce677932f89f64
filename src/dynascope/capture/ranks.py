"""Which process of a distributed job this is."""

import os


def find_rank() -> tuple[int | None, int | None]:
    """This process's rank and the world's size, from its process group or else from torchrun."""
    import torch.distributed as dist

    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        return dist.get_rank(), dist.get_world_size()
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdecimal() and size.isdecimal():
        return int(rank), int(size)
    return None, None
