"""Refuse, before it runs, code that could tell a stand-in from the real thing or act outside."""

import dis
import sys
from itertools import pairwise
from types import CodeType, NoneType
from typing import NamedTuple

from tensorkit._core.caches import cached

_REFUSED = {
    "STORE_GLOBAL": "assigns to a global; return the value instead",
    "DELETE_GLOBAL": "deletes a global",
    "STORE_ATTR": "assigns to an attribute; return the value instead",
    "DELETE_ATTR": "deletes an attribute",
    "MATCH_CLASS": "uses match; use if instead",
    "MATCH_MAPPING": "uses match; use if instead",
    "MATCH_SEQUENCE": "uses match; use if instead",
    "LOAD_SUPER_ATTR": "uses super()",
}

# On a Python newer than this, an instruction that is not listed here could do anything.
_NEWEST_TESTED = (3, 15)
_KNOWN = frozenset(
    "BINARY_OP BINARY_SLICE BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TUPLE "
    "CALL CALL_FUNCTION_EX CALL_INTRINSIC_1 CALL_KW CHECK_EXC_MATCH CLEANUP_THROW COMPARE_OP "
    "CONTAINS_OP CONVERT_VALUE COPY COPY_FREE_VARS DELETE_DEREF DELETE_FAST DELETE_SUBSCR "
    "DICT_MERGE DICT_UPDATE END_FOR END_SEND EXTENDED_ARG FORMAT_SIMPLE FORMAT_WITH_SPEC FOR_ITER "
    "GET_ITER IMPORT_FROM IMPORT_NAME IS_OP JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD "
    "LIST_APPEND LIST_EXTEND LOAD_ATTR LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_FAST "
    "LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK "
    "LOAD_FAST_LOAD_FAST LOAD_GLOBAL LOAD_SMALL_INT LOAD_SPECIAL MAKE_CELL MAKE_FUNCTION MAP_ADD "
    "NOP NOT_TAKEN POP_EXCEPT POP_ITER POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE "
    "POP_JUMP_IF_TRUE POP_TOP PUSH_EXC_INFO PUSH_NULL RAISE_VARARGS RERAISE RESUME "
    "RETURN_GENERATOR RETURN_VALUE SEND SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE STORE_DEREF "
    "STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST STORE_SLICE STORE_SUBSCR SWAP TO_BOOL "
    "UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNPACK_EX UNPACK_SEQUENCE WITH_EXCEPT_START "
    "YIELD_VALUE".split()
)

# Since Python 3.14, ``all(x for ...)`` and its like are inlined behind a test that the name is the
# builtin. A stand-in fails that test, and is called in the ordinary way.
_INLINED = frozenset({"tuple", "list", "set", repr(all), repr(any)})


def is_refused_attribute(name: str) -> bool:
    # NumPy scalars pass the gate as they are, and these two of their methods write files.
    return name.startswith("__") or name in ("dump", "tofile")


def _is_safe_to_identify(load: dis.Instruction) -> bool:
    if load.opname == "LOAD_COMMON_CONSTANT" and load.argrepr in _INLINED:
        return True
    is_constant = load.opname in ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
    return is_constant and type(load.argval) in (NoneType, bool)


def _objection(
    before: dis.Instruction, current: dis.Instruction, outside: frozenset[str]
) -> str | None:
    name, argument = current.opname, current.argval
    if name == "IS_OP":
        if not _is_safe_to_identify(before) or current.is_jump_target:
            return "compares identities; use == or isinstance instead"
    if name in ("STORE_DEREF", "DELETE_DEREF") and argument in outside:
        return f"assigns to the nonlocal {argument}; return the value instead"
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return f"uses .{argument}" if is_refused_attribute(argument) else None
    if sys.version_info[:2] > _NEWEST_TESTED and name not in _KNOWN and name not in _REFUSED:
        return f"uses the instruction {name}, which this version of tensorkit does not know"
    return _REFUSED.get(name)


def _count(code: CodeType, *names: str) -> int:
    """How often these instructions occur. That is far quicker to tell than to disassemble."""
    opcodes = code.co_code[::2]
    return sum(opcodes.count(dis.opmap[x]) for x in names if dis.opmap.get(x, 256) < 256)


def _may_object(code: CodeType) -> bool:
    is_untested = sys.version_info[:2] > _NEWEST_TESTED
    has_suspects = _count(code, "IS_OP", "STORE_DEREF", "DELETE_DEREF", *_REFUSED) > 0
    return is_untested or has_suspects or any(map(is_refused_attribute, code.co_names))


def _find_objection(code: CodeType, outside: frozenset[str]) -> tuple[str, int] | None:
    """`outside` names the variables that `code` shares with code outside the trace."""
    line = code.co_firstlineno
    for before, current in pairwise(dis.get_instructions(code) if _may_object(code) else ()):
        line = (current.positions and current.positions.lineno) or line
        if reason := _objection(before, current, outside):
            return reason, line
    for inner in _inner_code(code):
        if found := _find_objection(inner, outside.intersection(inner.co_freevars)):
            return found
    return None


def _inner_code(code: CodeType) -> list[CodeType]:
    return [item for item in code.co_consts if isinstance(item, CodeType)]


def nested_code(code: CodeType) -> list[CodeType]:
    """`code`, and that of all the functions and comprehensions inside it."""
    return [code, *(each for inner in _inner_code(code) for each in nested_code(inner))]


def _catches(code: CodeType) -> bool:
    return _count(code, "PUSH_EXC_INFO") > _count(code, "WITH_EXCEPT_START")


def _identifies_bools(code: CodeType) -> bool:
    pairs = pairwise(dis.get_instructions(code) if _count(code, "IS_OP") else ())
    return any(now.opname == "IS_OP" and type(before.argval) is bool for before, now in pairs)


def _without_handlers(code: CodeType) -> CodeType:
    items = (_without_handlers(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_exceptiontable=b"", co_consts=tuple(items))


class Vetted(NamedTuple):
    code: CodeType  # Has no exception handlers, so nothing can hide the end of a trace.
    catches: bool  # Whether the original code has exception handlers.
    identifies_bools: bool  # Whether it has ``is True`` or ``is False``.
    objection: tuple[str, int] | None  # Why it cannot be traced, and on which line.


@cached(1024)
def vet(code: CodeType, filename: str) -> Vetted:
    """`filename` is for the cache: code objects from different files can be equal."""
    objection = _find_objection(code, frozenset(code.co_freevars))
    catches = any(map(_catches, everything := nested_code(code)))
    plain = _without_handlers(code) if catches else code
    return Vetted(plain, catches, any(map(_identifies_bools, everything)), objection)
