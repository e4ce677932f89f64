"""Which process of a distributed job this is."""

import os

# torchrun's, Open MPI's, PMI's and Slurm's. Each of the first three may be started by a later one.
_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


def find_rank() -> tuple[int | None, int | None]:
    """This process's rank and the world's size, from its process group or else from its launcher."""
    import torch.distributed as dist

    if dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1:
        return dist.get_rank(), dist.get_world_size()
    return launchers_rank()


def launchers_rank() -> tuple[int | None, int | None]:
    for names in _VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal():
            # A cluster sets its variables for jobs of one process too.
            return (int(rank), int(size)) if int(size) > 1 or names[0] == "RANK" else (None, None)
    return None, None
