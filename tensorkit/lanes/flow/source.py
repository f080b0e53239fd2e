"""The syntax tree of a running function, if its source is at hand and has not been edited."""

import __future__

import ast
import inspect
import linecache
from collections.abc import Iterator
from itertools import islice, product
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from tensorkit._core.caches import cached
from tensorkit._core.warning_filters import filtering
from tensorkit.lanes.tracer.bytecode import nested_code
from tensorkit.lanes.tracer.failures import raise_if_from_signal

Definition = ast.FunctionDef | ast.Lambda

_MOST_GUESSES = 32
_MEANINGFUL_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR


class _Imports(NamedTuple):
    """Which of the names in a function its file may import."""

    likely: frozenset[str]  # Names of globals that are modules.
    possible: frozenset[str]  # Names of all globals.


def definition_of(func: FunctionType) -> Definition | None:
    code, scope = func.__code__, func.__globals__
    linecache.lazycache(code.co_filename, scope)
    known = _names(code) & scope.keys()
    modules = frozenset(x for x in known if type(scope[x]) is ModuleType)
    return _verified(code, code.co_filename, _Imports(modules, frozenset(known)))


def _names(code: CodeType) -> set[str]:
    return {name for each in nested_code(code) for name in (*each.co_names, *each.co_varnames)}


@cached()
def _verified(code: CodeType, filename: str, imports: _Imports) -> Definition | None:
    """Source counts only if it compiles to the very code that is running."""
    lines = linecache.getlines(filename)
    if (node := _matching(code, lines, imports)) is None:
        linecache.checkcache(filename)  # The module may have been edited, and loaded again.
        if (newer := linecache.getlines(filename)) is not lines:
            return _matching(code, newer, imports)
    return node


def _matching(code: CodeType, lines: list[str], imports: _Imports) -> Definition | None:
    for node in _candidates(code, lines) if lines else ():
        for imported in islice(_guesses_at_imports(node, imports), _MOST_GUESSES):
            if _compiles_to(node, code, imported):
                return node
    return None


def _candidates(code: CodeType, lines: list[str]) -> Iterator[Definition]:
    """The definitions that start on the right line. Parsing their lines alone is much quicker."""
    first = code.co_firstlineno
    last = max(end or 0 for each in nested_code(code) for _, end, _, _ in each.co_positions())
    own = "".join(lines[first - 1 : last])
    opening = "\n" * (first - 2) + "if 1:\n" if own[:1].isspace() else "\n" * (first - 1)
    for text in (opening + own, "".join(lines)):
        tree = _compiled(text, ast.PyCF_ONLY_AST)
        pending = [tree] if tree else []
        for node in pending:
            decorators = getattr(node, "decorator_list", ())
            start = getattr(decorators[0] if decorators else node, "lineno", first)
            if isinstance(node, Definition) and start == first:
                yield node
            if start <= first <= getattr(node, "end_lineno", first):
                pending += ast.iter_child_nodes(node)


def _guesses_at_imports(node: Definition, imports: _Imports) -> Iterator[list[str]]:
    """Python compiles ``a.f()`` in another way if the same file or cell imports ``a``."""
    yield sorted(imports.likely)  # The usual answer, without a walk over the tree.
    called = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    owners = (func.value for func in called if isinstance(func, ast.Attribute))
    names = {owner.id for owner in owners if isinstance(owner, ast.Name)}
    # The last name changes fastest, and a global class is the likeliest to have been imported.
    ordered = sorted(names, key=lambda name: (name in imports.possible, name[0].isupper(), name))
    for flips in product((False, True), repeat=len(ordered)):
        yield [x for x, flip in zip(ordered, flips, strict=True) if (x in imports.likely) != flip]


def _compiles_to(node: Definition, code: CodeType, imported: list[str]) -> bool:
    module = ast.parse("".join(f"import {name}\n" for name in imported))
    body = module.body
    # Type parameters are compiled as a further scope around the function.
    depth = 2 if getattr(node, "type_params", ()) else 1
    if code.co_flags & inspect.CO_NESTED or code.co_freevars:
        body += ast.parse(f"def outer({', '.join(code.co_freevars)}): pass").body
        body = body[-1].body  # type: ignore[attr-defined]
        depth += 1
    body.append(ast.copy_location(ast.Expr(node), node) if isinstance(node, ast.Lambda) else node)
    own = _compiled(module, code.co_flags & __future__.annotations.compiler_flag)
    if own is None:
        return False
    for _ in range(depth):  # A definition is compiled after any lambdas in its defaults.
        own = [item for item in own.co_consts if isinstance(item, CodeType)][-1]
    same_kind = (own.co_flags ^ code.co_flags) & _MEANINGFUL_FLAGS == 0
    return same_kind and bool(own.replace(co_flags=code.co_flags) == code)


def _compiled(source: str | ast.Module, flags: int) -> Any:
    try:
        with filtering("ignore"):  # Any were shown when the file was imported.
            return compile(source, "<lane function>", "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise_if_from_signal(error)
        return None
