"""Refuse, before it runs, code that could tell a stand-in from the real thing or act outside."""

import dis
from functools import lru_cache
from itertools import pairwise
from types import CodeType

_REFUSED = {
    "STORE_GLOBAL": "assigns to a global",
    "DELETE_GLOBAL": "deletes a global",
    "STORE_ATTR": "assigns to an attribute",
    "DELETE_ATTR": "deletes an attribute",
    "MATCH_CLASS": "uses match",
    "MATCH_MAPPING": "uses match",
    "MATCH_SEQUENCE": "uses match",
    "LOAD_SUPER_ATTR": "uses super()",
}

# NumPy scalars pass the gate as they are, and these of their methods write files.
_REFUSED_ATTRIBUTES = {"dump", "tofile"}


def _objection(
    before: dis.Instruction, current: dis.Instruction, outside: frozenset[str]
) -> str | None:
    name, argument = current.opname, current.argval
    if before.opname == "PUSH_EXC_INFO" and name != "WITH_EXCEPT_START":
        return "handles exceptions; test for the case with `if` instead"
    if name == "IS_OP" and not (before.opname == "LOAD_CONST" and before.argval is None):
        return "compares identities; use == instead"
    if name in ("STORE_DEREF", "DELETE_DEREF") and argument in outside:
        return f"assigns to the nonlocal {argument}"
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        hidden = argument.startswith("__") or argument in _REFUSED_ATTRIBUTES
        return f"uses .{argument}" if hidden else None
    return _REFUSED.get(name)


@lru_cache(maxsize=1024)
def find_objection(code: CodeType, outside: frozenset[str]) -> tuple[str, int] | None:
    """Why `code` cannot be traced, and how many lines below its first, if there is a reason.

    `outside` names the variables that it shares with code outside the trace.
    """
    line = code.co_firstlineno
    for before, current in pairwise(dis.get_instructions(code)):
        line = (current.positions and current.positions.lineno) or line
        if reason := _objection(before, current, outside):
            return reason, line - code.co_firstlineno
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            if found := find_objection(inner, outside.intersection(inner.co_freevars)):
                return found[0], found[1] + inner.co_firstlineno - code.co_firstlineno
    return None
