"""Reading a pickle as plain data. Nothing that it names is imported or called."""

import pickletools
from dataclasses import dataclass
from typing import IO, Any


@dataclass(frozen=True)
class Global:
    """A class or function that the pickle names."""

    name: str


@dataclass(frozen=True, eq=False)
class Call:
    """A call that the pickle asks for."""

    name: str
    arguments: tuple[Any, ...]


@dataclass(eq=False)
class Instance:
    """An object that the pickle asks to have made, and the state that it would be given."""

    name: str
    state: Any = None


@dataclass(frozen=True, eq=False)
class Reference:
    """A persistent id: something that is kept outside the pickle."""

    value: Any


_LITERALS = {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "BINFLOAT", "BINUNICODE"}
_LITERALS |= {"SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


def read_pickle(file: IO[bytes], allowed: frozenset[str]) -> Any:
    """Read one pickle, which may name only the `allowed` globals.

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
            case "EMPTY_LIST":
                stack.append([])
            case "APPEND" | "APPENDS":
                items = take(1) if opcode.name == "APPEND" else take_marked()
                list.extend(stack[-1], items)
            case "EMPTY_DICT":
                stack.append({})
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
                stack.append(Reference(stack.pop()))
            case name:
                raise ValueError(f"it uses the pickle instruction {name}, which no tensor needs")
    return stack.pop()
