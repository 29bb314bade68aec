"""PyTorch's `.pt` files, read and written without PyTorch, and without running what they name.

Since PyTorch 1.6 such a file is a ZIP archive: `<name>/data.pkl` describes the tensor and
`<name>/data/<key>` holds its storage. Before that it was five pickles (a magic number, a version,
facts about the machine, the description, the storages' keys) and then each storage behind its
length as a 64-bit integer.
"""

import io
import math
import pickle
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any

import numpy as np

from voxmill._base.arrays import Array, Bytes
from voxmill._base.errors import DataError

_STORAGES = {
    "torch.FloatStorage": "f4",
    "torch.DoubleStorage": "f8",
    "torch.HalfStorage": "f2",
    "torch.BFloat16Storage": "u2",  # the upper half of a float32
    "torch.LongStorage": "i8",
    "torch.IntStorage": "i4",
    "torch.ShortStorage": "i2",
    "torch.CharStorage": "i1",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "b1",
}
_STORAGE_OF = {code: name for name, code in _STORAGES.items() if code != "u2"}
_TENSORS = ("torch._utils._rebuild_tensor_v2", "torch._utils._rebuild_tensor")
_PARAMETER = "torch._utils._rebuild_parameter"
_GLOBALS = frozenset([*_STORAGES, *_TENSORS, _PARAMETER, "collections.OrderedDict"])
_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_LARGEST_EXPANSION = 2**20  # elements that a tensor may have beyond what its storage holds
_ADVICE = "Write it again with torch.save(tensor, ...)"
_WORTH_SHARING = 2**24  # bytes; a larger tensor is not copied, and so is read-only
_MALFORMED = (LookupError, TypeError, OverflowError, EOFError, struct.error, zlib.error)


@dataclass(frozen=True)
class Global:
    """A class or function that the pickle names."""

    name: str


@dataclass(frozen=True, eq=False)
class Call:
    """A call that the pickle asks for. "persistent_load" fetches what is kept outside it."""

    name: str
    arguments: tuple[Any, ...]


@dataclass(eq=False)
class Instance:
    """An object that the pickle asks to have made, and the state that it would be given."""

    name: str
    state: Any = None


_LITERALS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "BINFLOAT", "BINUNICODE"}
_LITERALS |= {"SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def read_pickle(file: IO[bytes], allowed: frozenset[str]) -> Any:
    """Read one pickle as plain data. It may name only the `allowed` globals, and none is imported.

    Raises ValueError, or a LookupError or TypeError if the pickle is malformed.
    """
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int) -> tuple[Any, ...]:
        return tuple([stack.pop() for _ in range(count)][::-1])

    def take_marked() -> tuple[Any, ...]:
        return take(len(stack) - marks.pop())

    for opcode, argument, _ in pickletools.genops(file):
        match opcode.name:
            case name if name in _LITERALS:
                stack.append(argument)
            case name if name in _CONSTANTS:
                stack.append(_CONSTANTS[name])
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE":
                stack.append(take_marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(take(int(opcode.name[-1])))
            case "EMPTY_LIST" | "EMPTY_DICT":
                stack.append([] if opcode.name == "EMPTY_LIST" else {})
            case "APPEND" | "APPENDS":
                items = take(1) if opcode.name == "APPEND" else take_marked()
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = take(2) if opcode.name == "SETITEM" else take_marked()
                if not all(isinstance(key, str | int) for key in items[::2]):
                    raise ValueError("it has a dictionary key that is not a string or a number")
                dict.update(stack[-1], zip(items[::2], items[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                name = ".".join(take(2) if argument is None else str(argument).split(" "))
                if name not in allowed:
                    raise ValueError(f"it asks to run {name}, and voxmill runs no pickled code")
                stack.append(Global(name))
            case "REDUCE":
                function, arguments = take(2)
                if not isinstance(function, Global) or not isinstance(arguments, tuple):
                    raise ValueError("it calls something that is not a function")
                stack.append(Call(function.name, arguments))
            case "NEWOBJ":
                kind, _ = take(2)
                if not isinstance(kind, Global):
                    raise ValueError("it makes an object of something that is not a class")
                stack.append(Instance(kind.name))
            case "BUILD" if isinstance(stack[-2], Instance):
                stack[-2].state = stack[-1]
                stack.pop()
            case "BINPERSID":
                stack.append(Call("persistent_load", take(1)))
            case name:
                raise ValueError(f"it uses the pickle instruction {name}, which no tensor needs")
    return stack.pop()


def read_tensor(data: bytes, name: str) -> Array:
    """Return the tensor that `torch.save` wrote as `data`. Errors call the file `name`."""
    saved = read_saved(data, name)
    if not isinstance(saved, np.ndarray):
        problem = f"it holds a {type(saved).__name__.lower()}, not one tensor"
        raise DataError(f"{name} cannot be read as a tensor: {problem}. {_ADVICE}")
    return saved


def read_saved(
    source: bytes | IO[bytes],
    name: str,
    *,
    instances: tuple[str, ...] = (),
    what: str = "a tensor",
    advice: str = _ADVICE,
) -> Any:
    """Return a saved tensor, or a dictionary with tensors among its values, as arrays.

    Objects of the classes that `instances` names come as `Instance`s. Any other class is refused.
    """
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    allowed = _GLOBALS.union(instances)
    start = file.read(2)
    file.seek(0)
    try:
        if start == b"PK":
            return _read_archive(file, allowed)
        if not start.startswith(pickle.PROTO) or read_pickle(file, allowed) != _OLD_MAGIC:
            raise ValueError("torch.save did not write it")
        _, _, description, _ = (read_pickle(file, allowed) for _ in range(4))
        if isinstance(description, dict):
            raise ValueError("it holds a dict, in the format of PyTorch before 1.6")
        return _to_array(description, lambda key: file.read()[8:], big_endian=False)
    except (ValueError, NotImplementedError, RuntimeError) as error:
        problem = str(error)
    except (zipfile.BadZipFile, OSError, *_MALFORMED):
        problem = "it is cut short or damaged"
    raise DataError(f"{name} cannot be read as {what}: {problem}. {advice}")


def _read_archive(file: IO[bytes], allowed: frozenset[str]) -> Any:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        folder = next((n.removesuffix("data.pkl") for n in names if n.endswith("/data.pkl")), None)
        if folder is None:
            raise ValueError("it is a ZIP archive of something else")
        order = f"{folder}byteorder"
        big_endian = order in names and archive.read(order) == b"big"
        description = read_pickle(io.BytesIO(archive.read(f"{folder}data.pkl")), allowed)

        def convert(value: Any) -> Any:
            if isinstance(value, Instance) and isinstance(value.state, tuple):
                return Instance(value.name, tuple(map(convert, value.state)))
            return _to_array(value, lambda key: archive.read(f"{folder}data/{key}"), big_endian)

        if isinstance(description, dict):
            return {key: convert(value) for key, value in description.items()}
        return convert(description)


def _to_array(description: Any, read_storage: Callable[[str], bytes], big_endian: bool) -> Any:
    """Return the array that a pickle describes, or else the description as it is."""
    if isinstance(description, Call) and description.name == _PARAMETER:
        description = description.arguments[0]
    if not isinstance(description, Call) or description.name not in _TENSORS:
        return description
    match description.arguments:
        case (
            Call("persistent_load", [("storage", Global(kind), str(key), _, int(size), *view)]),
            int(offset),
            tuple(shape),
            tuple(strides),
            *_,
        ) if not any(view) and all(type(n) is int and n >= 0 for n in (*shape, *strides)):
            pass
        case _:
            raise ValueError("it describes its tensor in an unknown way")
    dtype = np.dtype((">" if big_endian else "<") + _STORAGES[kind])
    raw = read_storage(key)
    if not 0 <= size * dtype.itemsize <= len(raw):
        raise ValueError("it is cut short")
    elements = math.prod(shape)
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if elements and (offset < 0 or last >= size or elements > size + _LARGEST_EXPANSION):
        raise ValueError(f"its shape {shape} does not fit its {size} stored values")
    storage = np.frombuffer(raw, dtype, size)[offset:]
    tensor = np.lib.stride_tricks.as_strided(storage, shape, [s * dtype.itemsize for s in strides])
    if kind == "torch.BFloat16Storage":
        return np.array(tensor.astype(np.uint32) << 16, np.uint32, order="C").view(np.float32)
    convert = np.asarray if tensor.nbytes > _WORTH_SHARING else np.array
    return convert(tensor, dtype.newbyteorder("="), order="C")


def read_note(data: bytes) -> bytes:
    """Return the note that `tensor_bytes` was given, if it wrote this file."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return archive.comment
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return b""


def tensor_bytes(array: Array, note: bytes = b"") -> bytes:
    """Return a file that `torch.load` reads as this array, also with `weights_only=True`."""
    file = io.BytesIO()
    write_saved(file, array, note)
    return file.getvalue()


def write_saved(file: IO[bytes], value: Any, note: bytes = b"") -> None:
    """Write as `torch.save` would an array, or dictionaries, tuples and instances of them."""
    storages: list[Array] = []
    description = pickle.PROTO + b"\x02" + _pickled(value, storages) + pickle.STOP
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = note  # which PyTorch ignores
        members: dict[str, Bytes] = {"data.pkl": description, "byteorder": b"little"}
        for key, array in enumerate(storages):
            flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
            members[f"data/{key}"] = flat.view(np.uint8).data
        for member, content in (members | {"version": b"3\n"}).items():
            archive.writestr(zipfile.ZipInfo(f"archive/{member}"), content)


def _pickled(value: Any, storages: list[Array]) -> bytes:
    """Pickle a value as `torch.save` would, appending its arrays to `storages`."""

    def group(*items: Any) -> bytes:
        parts = (item if isinstance(item, bytes) else _pickled(item, storages) for item in items)
        return pickle.MARK + b"".join(parts)

    if isinstance(value, dict):
        return pickle.EMPTY_DICT + group(*chain(*value.items())) + pickle.SETITEMS
    if isinstance(value, tuple):
        return group(*value) + pickle.TUPLE
    if isinstance(value, Instance):
        made = _global(value.name) + pickle.EMPTY_TUPLE + pickle.NEWOBJ
        return made + _pickled(value.state, storages) + pickle.BUILD
    if not isinstance(value, np.ndarray):
        return pickle.dumps(value, 2)[2:-1]  # without the protocol and the stop
    kind = _global(_STORAGE_OF[value.dtype.str[1:]])
    key = str(len(storages))
    storages.append(value)
    storage = group("storage", kind, key, "cpu", value.size) + pickle.TUPLE + pickle.BINPERSID
    strides = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
    no_hooks = _global("collections.OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = group(storage, 0, value.shape, strides, False, no_hooks) + pickle.TUPLE
    return _global(_TENSORS[0]) + arguments + pickle.REDUCE


def _global(name: str) -> bytes:
    return pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode()
