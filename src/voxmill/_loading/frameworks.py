"""The frameworks: their ranks, and their array types. Each is imported on use."""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from voxmill._base.errors import UsageError, suggest
from voxmill._base.extras import require
from voxmill._loading.collation import Batch

Framework = Literal["numpy", "torch", "tensorflow", "jax"]


def running_ranks() -> tuple[int, int]:
    """Return the rank and world size of `torch.distributed` or JAX, if either is running."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return 0, 1


class Converter(NamedTuple):
    """Turns a batch of NumPy arrays into a framework's, in two steps."""

    ahead: Callable[[Batch], Batch]  # on a prefetching thread
    last: Callable[[Batch], Batch]  # on the caller's, whose stream and device scopes then apply


def converter(framework: Framework, pin_memory: bool = False, device: Any = None) -> Converter:
    if framework not in (known := ("numpy", "torch", "tensorflow", "jax")):
        raise UsageError(f"There is no framework {framework!r}. {suggest(str(framework), known)}")
    if pin_memory and framework != "torch":
        raise UsageError("pin_memory needs framework='torch'.")
    if device is not None and framework not in ("torch", "jax"):
        raise UsageError("device needs framework='torch' or 'jax'.")
    if framework == "torch":
        return _torch(pin_memory, device)
    if framework == "tensorflow":
        tensor = require("tensorflow", "tensorflow").convert_to_tensor
        return Converter(_same, lambda batch: {key: tensor(value) for key, value in batch.items()})
    if framework == "jax":
        jax = require("jax", "jax")
        if device is not None and not isinstance(device, (jax.Device, jax.sharding.Sharding)):
            raise UsageError(f"device is {device!r}, but JAX needs one of jax.devices().")
        put = jax.device_put
        return Converter(
            _same, lambda batch: put({k: v for k, v in batch.items() if k != "id"}, device)
        )
    return Converter(_same, _same)


def _torch(pin_memory: bool, device: Any) -> Converter:
    torch = require("torch", "torch")
    try:
        target = None if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UsageError(f"PyTorch cannot use the device {device!r}: {error}") from None
    pin = pin_memory and torch.cuda.is_available()  # without a GPU there is nothing to pin for
    # A new thread starts on GPU 0, where every rank would then keep a context.
    gpu = None
    if pin:
        gpu = (
            target if target is not None and target.type == "cuda" else torch.cuda.current_device()
        )

    def wrap(batch: Batch) -> Batch:
        batch = _each_array(torch.from_numpy, batch)
        if not pin:
            return batch
        with torch.cuda.device(gpu):
            return _each_array(torch.Tensor.pin_memory, batch)

    def move(batch: Batch) -> Batch:
        return _each_array(lambda tensor: tensor.to(target, non_blocking=pin), batch)

    return Converter(wrap, _same if target is None else move)


def _each_array(function: Callable[[Any], Any], batch: Batch) -> Batch:
    return {key: value if key == "id" else function(value) for key, value in batch.items()}


def _same(batch: Batch) -> Batch:
    return batch
