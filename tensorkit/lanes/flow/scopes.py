"""The variables of interpreted functions."""

import ast
import builtins
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tensorkit._core.caches import cached
from tensorkit.lanes.flow.paths import Paths, Target
from tensorkit.lanes.flow.source import Definition
from tensorkit.lanes.flow.state import UNBOUND, Cell

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Signature(NamedTuple):
    """What is known of a definition before it is called."""

    parameters: tuple[str, ...]
    binder: CodeType  # Takes the same arguments, and returns the values of `parameters`.
    names: frozenset[str]  # Of its own variables.
    global_names: frozenset[str]
    is_generator: bool


def _own_nodes(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All the nodes that belong to the scope, but not the variables of its comprehensions."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _own_nodes([node.iter, *node.ifs])
        elif isinstance(node, Definition):
            yield from _own_nodes([node.args, *getattr(node, "decorator_list", ())])
        elif not isinstance(node, ast.ClassDef):
            yield from _own_nodes(ast.iter_child_nodes(node))


def stored_names(nodes: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif name := getattr(node, "name", None) or getattr(node, "rest", None):
            names.add(name)  # Of a definition, a caught exception or a pattern.
    return names


@cached()
def signature_of(definition: Definition) -> Signature:
    args, body = definition.args, definition.body
    nodes = list(_own_nodes(body if isinstance(body, list) else [body]))
    declared = {
        kind: {name for node in nodes if isinstance(node, kind) for name in node.names}
        for kind in (ast.Global, ast.Nonlocal)
    }
    listed = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    parameters = tuple(each.arg for each in listed if each)
    spelled = [each.arg for each in args.posonlyargs] + ["/"] * bool(args.posonlyargs)
    spelled += [each.arg for each in args.args]
    spelled += [f"*{args.vararg.arg}"] if args.vararg else ["*"] * bool(args.kwonlyargs)
    spelled += [each.arg for each in args.kwonlyargs]
    spelled += [f"**{args.kwarg.arg}"] if args.kwarg else []
    binder = f"lambda {', '.join(spelled)}: ({''.join(f'{name},' for name in parameters)})"
    return Signature(
        parameters,
        compile(binder, "<arguments>", "eval").co_consts[0],
        frozenset({*parameters, *stored_names(nodes)}.difference(*declared.values())),
        frozenset(declared[ast.Global]),
        any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes),
    )


@cached()
def _free_names(node: Definition | ast.GeneratorExp) -> set[str]:
    """The names that `node` may read from the scopes around it, and perhaps a few more."""
    names = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    if isinstance(node, ast.GeneratorExp):
        return names - stored_names(x for each in node.generators for x in ast.walk(each.target))
    return names - signature_of(node).names


class Scope:
    """The variables of one call or comprehension. `root` is the real function around it all."""

    def __init__(
        self,
        paths: Paths,
        names: Iterable[str],
        parent: "Scope | None",
        root: FunctionType,
        global_names: frozenset[str] = frozenset(),
    ) -> None:
        self.cells = {name: Cell() for name in sorted(names)}
        self.parent, self.root, self.global_names = parent, root, global_names
        self.is_captured = False  # Whether its variables may be read after it has ended.
        self.loops: list[tuple[Target, Target]] = []  # Where break and continue lead.
        self.end, self.result = Target(), Cell()
        self.take: Any = None  # Where a generator's items go.
        paths.state.update(dict.fromkeys(self.cells.values(), UNBOUND))

    def chain(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def cell(self, name: str) -> Cell | None:
        """The variable, unless the name is a global or belongs to the closure of `root`."""
        if name in self.cells:
            return self.cells[name]
        return self.parent.cell(name) if self.parent and name not in self.global_names else None

    def cells_read(self, node: Definition | ast.GeneratorExp) -> list[Cell]:
        """The variables that a function or a comprehension, defined here, may read."""
        return [cell for name in _free_names(node) if (cell := self.cell(name))]

    def outside(self, name: str) -> Any:
        free = self.root.__code__.co_freevars
        if name in free and not any(name in x.global_names for x in self.chain()):
            return self.root.__closure__[free.index(name)].cell_contents  # type: ignore[index]
        try:
            return self.root.__globals__[name]
        except KeyError:  # Only in the prelude: the globals of a clone include the builtins.
            return getattr(builtins, name)

    def capture(self) -> None:
        for scope in self.chain():
            scope.is_captured = True
