"""Running a program on several ranks, over loopback."""

import os
import socket

from support import python

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def launcher(ranks):
    options = f"--nnodes 1 --nproc-per-node {ranks} --master-addr 127.0.0.1 --local-addr 127.0.0.1"
    return ["-m", "torch.distributed.run", *options.split(), "--master-port", free_port()]


def torchrun(ranks, *arguments, status=0):
    return python(*launcher(ranks), *arguments, status=status, env=os.environ | LOOPBACK)
