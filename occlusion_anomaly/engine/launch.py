"""Start several training processes. Detectron2 0.6 can do so only on GPUs."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from detectron2 import engine
from detectron2.utils import comm
from torch import distributed, multiprocessing


def launch(
    main: Callable[..., Any],
    processes: int,
    *,
    machines: int = 1,
    machine_rank: int = 0,
    dist_url: str = "auto",
    args: tuple[Any, ...] = (),
    on_cpu: bool = False,
) -> None:
    """Like Detectron2's ``launch``, with ``processes`` on each machine. On CPUs they talk over gloo."""
    if not on_cpu or processes * machines == 1:
        engine.launch(main, processes, machines, machine_rank, dist_url, args)
        return
    with TemporaryDirectory() as folder:
        url = Path(folder, "rendezvous").as_uri() if machines == 1 else dist_url  # one machine needs no port for it
        multiprocessing.spawn(_cpu_worker, (main, processes, machines, machine_rank, url, args), nprocs=processes)


def _cpu_worker(
    local_rank: int,
    main: Callable[..., Any],
    processes: int,
    machines: int,
    machine: int,
    url: str,
    args: tuple[Any, ...],
) -> None:
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    distributed.init_process_group("gloo", url, world_size=processes * machines, rank=machine * processes + local_rank)
    # Detectron2 0.6 has no function to tell it which processes share this machine.
    comm._LOCAL_PROCESS_GROUP = distributed.new_subgroups(processes)[0]
    try:
        main(*args)
        distributed.barrier()
    finally:
        distributed.destroy_process_group()
