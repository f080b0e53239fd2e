"""Evaluating the expressions of a syntax tree on the current path."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tensorkit._core.caches import cached
from tensorkit.lanes.flow import lists, numbers
from tensorkit.lanes.flow.conversion import contents_of, new_container
from tensorkit.lanes.flow.iteration import Take, for_each
from tensorkit.lanes.flow.objects import Parents
from tensorkit.lanes.flow.operations import Operations
from tensorkit.lanes.flow.paths import Paths
from tensorkit.lanes.flow.scopes import Comprehension, Scope, stored_names
from tensorkit.lanes.flow.state import CONFLICT, UNBOUND, Container, Items, Members, Mixed, Stream
from tensorkit.lanes.flow.value_forms import is_tuple
from tensorkit.lanes.rules.python.messages import formatted
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.guards import require
from tensorkit.lanes.tracer.masks import flag, negated
from tensorkit.lanes.tracer.table import apply
from tensorkit.lanes.tracer.trace import Untraceable, Value

BINARY: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
OPERATORS = {kind: getattr(operator, f"__{name}__") for kind, name in BINARY.items()}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_CONVERSIONS: dict[int, Callable[[Any], Any]] = {115: str, 114: repr, 97: ascii}
_UNREADABLE = {
    UNBOUND: "reads {} before it has a value",
    CONFLICT: "reads {}, which differs by path or by iteration in a way that cannot be merged",
}


@cached()
def _may_rebind(node: ast.expr) -> bool:
    return any(isinstance(each, ast.Call | ast.NamedExpr | ast.Yield) for each in ast.walk(node))


class Expressions:
    """Each kind of node has a method of its name, which takes the node and its scope."""

    def __init__(self, paths: Paths, operations: Operations) -> None:
        self.paths, self.do = paths, operations

    def visit(self, node: ast.AST, scope: Scope) -> Any:
        method = getattr(self, type(node).__name__, None)
        if method is None:
            raise Untraceable(f"uses {type(node).__name__.lower()} syntax")
        return method(node, scope)

    def visit_after(self, earlier: object, node: ast.expr, scope: Scope) -> Any:
        """An operand. A call in it may rebind the names that the `earlier` ones came from."""
        if not _may_rebind(node):
            return self.visit(node, scope)
        return self.paths.holding(earlier, partial(self.visit, node, scope))

    def test(self, node: ast.expr, scope: Scope) -> Value:
        """The truth of an expression, without the value that ``and`` and ``or`` would give."""
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return negated(self.test(node.operand, scope))
        if isinstance(node, ast.BoolOp):
            return self._test_all(node.values, isinstance(node.op, ast.Or), scope)
        return self.do.truth(self.visit(node, scope))

    def as_bool(self, node: ast.expr, scope: Scope) -> Any:
        return numbers.number_from(self.test(node, scope), bool)

    def _test_all(self, nodes: Sequence[ast.expr], decisive: bool, scope: Scope) -> Value:
        first = self.test(nodes[0], scope)
        if len(nodes) == 1:
            return first

        def rest() -> Any:
            return numbers.number_from(self._test_all(nodes[1:], decisive, scope), bool)

        arms = (lambda: True, rest) if decisive else (rest, lambda: False)
        return numbers.value_of(self.paths.branch(first, *arms))

    def Constant(self, node: ast.Constant, scope: Scope) -> Any:
        return node.value

    def Name(self, node: ast.Name, scope: Scope) -> Any:
        cell = scope.cell(node.id)
        if cell is None:
            return scope.outside(node.id)
        value = self.paths.state[cell]
        if type(value) is Mixed:
            return self._readable(value, node.id)
        if value is UNBOUND or value is CONFLICT:
            raise Untraceable(_UNREADABLE[value].format(node.id))
        return value

    def _readable(self, value: Mixed, name: str) -> Any:
        options = []
        for tag, option in value.options:
            if option is UNBOUND or option is CONFLICT:
                require(numbers.number_from(negated(tag), bool), _UNREADABLE[option].format(name))
            else:
                options.append((tag, option))
        if not options:
            raise Untraceable(_UNREADABLE[CONFLICT].format(name))
        if len(options) == len(value.options):
            return value
        return Mixed(options) if options[1:] else options[0][1]

    def assign(self, target: ast.expr, value: object, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value, scope)
        elif isinstance(target, ast.Subscript):
            owner, key = self._elements([target.value, target.slice], scope, value)
            self.do.set_item(owner, key, value)
        elif isinstance(target, ast.Tuple | ast.List):
            self.paths.split(value, lambda one: self._unpack(target.elts, one, scope))
        elif isinstance(target, ast.Attribute):
            owner = self.visit_after(value, target.value, scope)
            self.paths.split(owner, lambda one: self.do.objects.set(one, target.attr, value))

    def bind(self, name: str, value: object, scope: Scope) -> None:
        if (cell := scope.cell(name)) is None:
            kind = "a global" if name in scope.global_names else "the nonlocal"
            raise Untraceable(f"assigns to {kind} {name}; return the value instead")
        self.paths.state[cell] = value

    def _unpack(self, targets: list[ast.expr], value: object, scope: Scope) -> None:
        items = list(self.items(value))
        for position, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                rest = slice(position, len(items) - len(targets) + position + 1)
                items[rest] = [new_container(self.paths, list, Items(items[rest]))]
        for target, item in list(zip(targets, items, strict=True)):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item, scope)

    def items(self, iterable: Any) -> tuple[Any, ...]:
        """The items of something that has as many in every lane."""
        if is_tuple(iterable):
            return tuple(iterable)
        listed, paths = self.do.call(list, iterable), self.paths
        items = paths.for_each_outcome(
            lambda: tuple(lists.items_of(contents_of(paths, paths.settled(listed))))
        )
        if type(items) is not tuple:
            raise Untraceable("unpacks a sequence whose length differs by lane")
        return items

    def _elements(
        self, nodes: Sequence[ast.expr], scope: Scope, *earlier: object
    ) -> tuple[Any, ...]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.items(self.visit_after((*earlier, *items), node.value, scope))
            else:
                items.append(self.visit_after((*earlier, *items), node, scope))
        return tuple(items)

    def Tuple(self, node: ast.Tuple, scope: Scope) -> Any:
        return self._elements(node.elts, scope)

    def List(self, node: ast.List, scope: Scope) -> Any:
        return new_container(self.paths, list, Items(self._elements(node.elts, scope)))

    def Set(self, node: ast.Set, scope: Scope) -> Any:
        return self.do.call(set, self._elements(node.elts, scope))

    def Dict(self, node: ast.Dict, scope: Scope) -> Any:
        mapping = new_container(self.paths, dict, {})
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                for pair in self._keywords(self.visit(value, scope)):
                    self.do.set_item(mapping, *pair)
            else:
                self.do.set_item(mapping, self.visit(key, scope), self.visit(value, scope))
        return mapping

    def _keywords(self, mapping: object) -> tuple[Any, ...]:
        return self.items(self.do.call(self.do.attribute(mapping, "items")))

    def Slice(self, node: ast.Slice, scope: Scope) -> Any:
        return slice(*(x and self.visit(x, scope) for x in (node.lower, node.upper, node.step)))

    def Subscript(self, node: ast.Subscript, scope: Scope) -> Any:
        return self.do.get_item(*self._elements([node.value, node.slice], scope))

    def Attribute(self, node: ast.Attribute, scope: Scope) -> Any:
        owner = self.visit(node.value, scope)
        return self.paths.split(owner, lambda one: self.do.attribute(one, node.attr))

    def Call(self, node: ast.Call, scope: Scope) -> Any:
        func = self.visit(node.func, scope)
        args = self._elements(node.args, scope, func)
        kwargs: list[tuple[str, Any]] = []
        for keyword in node.keywords:
            value = self.visit_after((func, *args, *kwargs), keyword.value, scope)
            kwargs += [(keyword.arg, value)] if keyword.arg else self._keywords(value)
        if isinstance(func, Foreign) and Foreign.real(func) is super and not kwargs:
            return Parents(*(args or self._method_context(scope)))
        if len(dict(kwargs)) < len(kwargs):
            raise Untraceable("passes an argument twice")
        return self.do.call(func, *args, **dict(kwargs))

    def _method_context(self, scope: Scope) -> tuple[Any, Any]:
        """The arguments that ``super()`` finds for itself."""
        code = scope.root.__code__
        if scope.parent or not code.co_argcount:
            raise Untraceable("uses super() in an inner function or a comprehension")
        return scope.outside("__class__"), self.Name(ast.Name(code.co_varnames[0]), scope)

    def BinOp(self, node: ast.BinOp, scope: Scope) -> Any:
        left, right = self._elements([node.left, node.right], scope)
        return self.do.binary(OPERATORS[type(node.op)], left, right)

    def UnaryOp(self, node: ast.UnaryOp, scope: Scope) -> Any:
        if isinstance(node.op, ast.Not):
            return self.as_bool(node, scope)
        return self.do.unary(_UNARY[type(node.op)], self.visit(node.operand, scope))

    def BoolOp(self, node: ast.BoolOp, scope: Scope, position: int = 0) -> Any:
        first = self.visit(node.values[position], scope)
        if position + 1 == len(node.values):
            return first
        arms = [lambda: first, lambda: self.BoolOp(node, scope, position + 1)]
        then, otherwise = arms if type(node.op) is ast.Or else arms[::-1]
        return self.paths.branch(self.do.truth(first), then, otherwise)

    def Compare(self, node: ast.Compare, scope: Scope) -> Any:
        def from_link(position: int, left: object) -> Any:
            right = self.visit_after(left, node.comparators[position], scope)
            outcome = self._compare(type(node.ops[position]), left, right)
            if position + 1 == len(node.ops):
                return outcome
            rest = partial(from_link, position + 1, right)
            return self.paths.branch(self.do.truth(outcome), rest, lambda: outcome)

        return from_link(0, self.visit(node.left, scope))

    def _compare(self, kind: type, left: object, right: object) -> Any:
        if kind in OPERATORS:
            return self.do.binary(OPERATORS[kind], left, right)
        is_identity = kind in (ast.Is, ast.IsNot)
        holds = self.do.is_same(left, right) if is_identity else self.do.contains(right, left)
        if kind in (ast.Is, ast.In):
            return holds
        return numbers.number_from(negated(self.do.truth(holds)), bool)

    def IfExp(self, node: ast.IfExp, scope: Scope) -> Any:
        arms = (partial(self.visit, arm, scope) for arm in (node.body, node.orelse))
        return self.paths.branch(self.test(node.test, scope), *arms)

    def NamedExpr(self, node: ast.NamedExpr, scope: Scope) -> Any:
        value = self.visit(node.value, scope)
        self.assign(node.target, value, scope)
        return value

    def JoinedStr(self, node: ast.JoinedStr, scope: Scope) -> Any:
        return self.do.on_plain(partial(formatted, "".join), self._elements(node.values, scope))

    def FormattedValue(self, node: ast.FormattedValue, scope: Scope) -> Any:
        value = self.visit(node.value, scope)
        if node.conversion in _CONVERSIONS:
            value = self.do.on_plain(apply, _CONVERSIONS[node.conversion], value)
        spec = self.visit(node.format_spec, scope) if node.format_spec else ""
        return self.do.on_plain(apply, format, value, spec)

    def Yield(self, node: ast.Yield, scope: Scope) -> None:
        scope.take(node.value and self.visit(node.value, scope))

    def YieldFrom(self, node: ast.YieldFrom, scope: Scope) -> Any:
        for_each(self.paths, self.visit(node.value, scope), scope.take)
        return CONFLICT  # What the other generator returned is not kept.

    def _comprehend(self, node: Comprehension, source: object, outer: Scope, take: Take) -> None:
        """Call `take` with the scope of each element."""
        paths, waiting = self.paths, len(self.paths.pending)
        names = stored_names(x for clause in node.generators for x in ast.walk(clause.target))
        scope = Scope(paths, names, outer, outer.root)

        def run_clause(position: int, iterable: object) -> None:
            for_each(paths, iterable, partial(run_item, position))

        def run_item(position: int, item: object) -> None:
            clause = node.generators[position]
            self.assign(clause.target, item, scope)
            passes = self._test_all(clause.ifs, False, scope) if clause.ifs else flag(True)
            paths.branch(passes, partial(go_on, position + 1), lambda: None)

        def go_on(position: int) -> None:
            if position == len(node.generators):
                take(scope)
            else:
                run_clause(position, self.visit(node.generators[position].iter, scope))

        try:
            run_clause(0, source)
        finally:
            if not scope.is_captured:
                paths.forget(list(scope.cells.values()), waiting)

    def GeneratorExp(self, node: ast.GeneratorExp, scope: Scope) -> Any:
        source = self.visit(node.generators[0].iter, scope)
        if source is None or lists.is_numeric(source):
            raise Untraceable("goes over something that is not iterable")
        scope.capture()

        def push(take: Take) -> None:
            self._comprehend(node, source, scope, lambda own: take(self.visit(node.elt, own)))

        return Stream(push, [source, *scope.cells_read(node)])

    def _collect(self, node: ast.ListComp | ast.SetComp, scope: Scope, into: Container) -> Any:
        add = self.do.attribute(into, "append" if into.kind is list else "add")
        source = self.visit(node.generators[0].iter, scope)
        self._comprehend(node, source, scope, lambda own: add.invoke(self.visit(node.elt, own)))
        return into

    def ListComp(self, node: ast.ListComp, scope: Scope) -> Any:
        return self._collect(node, scope, new_container(self.paths, list, Items()))

    def SetComp(self, node: ast.SetComp, scope: Scope) -> Any:
        return self._collect(node, scope, new_container(self.paths, set, Members()))

    def DictComp(self, node: ast.DictComp, scope: Scope) -> Any:
        mapping = new_container(self.paths, dict, {})

        def put(own: Scope) -> None:
            self.do.set_item(mapping, self.visit(node.key, own), self.visit(node.value, own))

        self._comprehend(node, self.visit(node.generators[0].iter, scope), scope, put)
        return mapping
