"""Reads a pickle as plain data, without unpickling it.

`pickletools` lists its instructions. Those that build containers are followed, and each class or function that it
would import and call becomes an inert record of that name.
"""

import pickletools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

_DEEPEST = 32
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_DICT": dict, "EMPTY_LIST": list, "EMPTY_SET": list, "EMPTY_TUPLE": tuple}


@dataclass(frozen=True)
class Reference:
    """To a class or function."""

    module: str
    name: str


class PersistentId(tuple[Any, ...]):
    """Stands for something that is stored outside the pickle, as a tensor's values are."""


class InertObject(dict[object, object]):
    """What a pickle would have built: the name of a class or function, its arguments, and its state or items."""

    def __init__(self, maker: object, arguments: tuple[Any, ...]) -> None:
        super().__init__()
        self.maker = maker.name if isinstance(maker, Reference) else ""
        self.module = maker.module if isinstance(maker, Reference) else ""
        self.arguments = arguments
        self.state: Any = None

    def __hash__(self) -> int:  # type: ignore[override]  # the real object may have been a key
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def extend(self, items: list[object]) -> None:
        self.update(enumerate(items, len(self)))


def load_inert(file: IO[bytes]) -> object:
    """A damaged pickle raises any exception at all."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[object, object] = {}
    for opcode, argument, _ in pickletools.genops(file):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "BINPERSID":
                stack[-1] = PersistentId(stack[-1])
            case "MARK":
                marks.append(len(stack))
            case "PUT" | "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "MEMOIZE":
                memo[len(memo)] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case name:
                taken = opcode.stack_before
                if pickletools.markobject in taken:
                    start = marks.pop() - taken.index(pickletools.markobject)
                else:
                    start = len(stack) - len(taken)
                if start < 0:
                    raise ValueError(f"{name} has nothing to work on")
                stack[start:] = _results(name, argument, stack[start:])
    return stack.pop()


def _results(instruction: str, argument: Any, operands: list[Any]) -> list[object]:
    """What an instruction leaves on the stack in place of its operands."""
    match instruction, operands:
        case "GLOBAL", _:
            return [Reference(*argument.split(" "))]
        case "STACK_GLOBAL", [module, name]:
            return [Reference(module, name)]
        case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX", [maker, arguments, *_]:
            if not isinstance(maker, Reference | InertObject) or not isinstance(arguments, tuple):
                raise ValueError(f"{instruction} needs a class or function, and its arguments")
            return [InertObject(maker, arguments)]
        case "BUILD", [record, state]:
            record.state = state
            return [record]
        case "SETITEM" | "SETITEMS", [mapping, *items]:
            mapping.update(zip(items[::2], items[1::2], strict=True))
            return [mapping]
        case "APPEND" | "APPENDS" | "ADDITEMS", [collection, *items]:
            collection.extend(items)
            return [collection]
        case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3" | "FROZENSET", _:
            return [tuple(operands)]
        case "POP" | "POP_MARK", _:
            return []
        case _, [] if instruction in _EMPTY:
            return [_EMPTY[instruction]()]
        case _, [] if instruction in _CONSTANTS:
            return [_CONSTANTS[instruction]]
        case _, [] if argument is not None:  # a number, a text or bytes
            return [argument]
    raise ValueError(f"torch.save does not write {instruction}")


def parts_of(root: object) -> Iterator[tuple[str, object]]:
    """Everything that is inside, with its dotted name, the outermost first. What is held twice is opened once."""
    seen: set[int] = set()
    waiting = deque([("", root, 0)])
    while waiting:
        name, value, depth = waiting.popleft()
        yield name, value
        if isinstance(value, dict | list | tuple) and id(value) not in seen and depth <= _DEEPEST:
            seen.add(id(value))
            waiting.extend((".".join(filter(None, (name, key))), item, depth + 1) for key, item in _children(value))


def _children(value: dict[object, object] | list[object] | tuple[object, ...]) -> Iterator[tuple[str, object]]:
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        # Long lists of numbers are common (random states, sample orders), and say nothing.
        if isinstance(value, dict) or isinstance(item, dict | list | tuple):
            yield str(key) if isinstance(key, str | int) else "", item
    if isinstance(value, InertObject):
        inner = (*value.arguments, value.state)
        yield from (("", item) for item in inner if isinstance(item, dict | list | tuple))
