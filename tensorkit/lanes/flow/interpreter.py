"""Running the statements and the functions of a syntax tree."""

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from tensorkit.lanes.flow import numbers
from tensorkit.lanes.flow.conversion import adopted, new_container, plain
from tensorkit.lanes.flow.expressions import BINARY, OPERATORS
from tensorkit.lanes.flow.iteration import Take, for_each, repeat_while
from tensorkit.lanes.flow.operations import Operations
from tensorkit.lanes.flow.paths import Path, PathEnded, Paths, Target
from tensorkit.lanes.flow.patterns import Patterns
from tensorkit.lanes.flow.scopes import Scope, signature_of
from tensorkit.lanes.flow.source import Definition, definition_of
from tensorkit.lanes.flow.state import UNBOUND, Cell, Function, Mixed, Stream
from tensorkit.lanes.flow.value_forms import is_tuple
from tensorkit.lanes.tracer.gate import Gate, Object
from tensorkit.lanes.tracer.guards import last_failure
from tensorkit.lanes.tracer.trace import NoSource, Untraceable, current_trace
from tensorkit.lanes.tracer.values import TracedScalar

# For recursion whose depth depends on the data. Lanes that go deeper are left to Python.
_DEEPEST_RECURSION = 10


def interpret(gate: Gate, func: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """``func(*args, **kwargs)`` on stand-ins, with its branches merged and its loops rolled."""
    paths = Paths(current_trace())
    interpreter = Interpreter(paths, gate)
    gate.interpreted = interpreter.interpreted
    # The caller still holds the arguments, so they count as shared when paths merge.
    paths.state[Cell()] = tuple(args)
    try:
        result = interpreter.do.call(func, *args, **kwargs)
        return plain(paths, _as_numpy(paths, result), for_numpy=True)
    except PathEnded:
        raise last_failure(Untraceable) from None
    except Exception as error:
        vars(error).setdefault("places", paths.control.places)
        raise
    finally:
        # Closures refer back to the interpreter, and that cycle should keep no array alive.
        gate.interpreted = None
        vars(interpreter).clear()
        vars(paths).clear()


def _as_numpy(paths: Paths, result: Any) -> Any:
    """A result goes into an array, where Python's numbers and NumPy's are the same."""
    if type(result) is Mixed:
        return paths.split(result, partial(_as_numpy, paths))
    if is_tuple(result):
        return tuple(_as_numpy(paths, item) for item in result)
    return TracedScalar(numbers.value_of(result)) if numbers.number_type(result) else result


class Interpreter(Patterns):
    def __init__(self, paths: Paths, gate: Gate) -> None:
        super().__init__(paths, Operations(paths, gate, self.interpreted))
        self.gate = gate
        self.running: list[Definition] = []
        self.callbacks = 0  # Calls under way from rules, which may be tried more than once.

    def interpreted(self, func: FunctionType, original: FunctionType | None = None) -> Function:
        """`func` is one of the prelude's, or the gate's clone of `original`."""
        definition = definition_of(original or func)
        if definition is None:
            raise NoSource(
                f"calls {func.__name__}, whose source is missing or has been edited; "
                "define it in a file or a notebook"
            )
        return _Closure(self, definition, None, func, func.__defaults__, func.__kwdefaults__)

    def block(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        places, filename = self.paths.control.places, scope.root.__code__.co_filename
        for statement in statements:
            places.append((filename, statement.lineno))
            self.visit(statement, scope)
            places.pop()  # Skipped on an exception, whose message needs the place.

    def Expr(self, node: ast.Expr, scope: Scope) -> None:
        self.visit(node.value, scope)

    def Pass(self, node: ast.stmt, scope: Scope) -> None:
        pass

    Global = Nonlocal = Pass

    def Assign(self, node: ast.Assign, scope: Scope) -> None:
        value = self.visit(node.value, scope)
        for target in node.targets:
            self.assign(target, value, scope)

    def AnnAssign(self, node: ast.AnnAssign, scope: Scope) -> None:
        if node.value:
            self.assign(node.target, self.visit(node.value, scope), scope)

    def AugAssign(self, node: ast.AugAssign, scope: Scope) -> None:
        kind, target = type(node.op), node.target
        update = partial(self.do.in_place, OPERATORS[kind], getattr(operator, f"i{BINARY[kind]}"))
        if isinstance(target, ast.Subscript):
            owner, key = self._elements([target.value, target.slice], scope)
            old = self.do.get_item(owner, key)
            operand = self.visit_after((owner, key, old), node.value, scope)
            self.do.set_item(owner, key, update(old, operand))
        elif isinstance(target, ast.Name):
            old = self.Name(target, scope)
            self.bind(target.id, update(old, self.visit_after(old, node.value, scope)), scope)
        else:

            def update_attribute(owner: object) -> None:
                if self._is_counted(node, owner, target.attr):
                    return
                old = self.do.attribute(owner, target.attr)
                operand = self.visit_after((owner, old), node.value, scope)
                self.do.objects.set(owner, target.attr, update(old, operand))

            self.paths.split(self.visit(target.value, scope), update_attribute)

    def _is_counted(self, node: ast.AugAssign, owner: object, name: str) -> bool:
        """Whether it is ``outside.calls += 1``, which every lane runs once, and has been noted."""
        step, control = getattr(node.value, "value", None), self.paths.control
        if type(owner) is not Object or type(node.op) is not ast.Add or type(step) is not int:
            return False
        runs_once = not (control.mask or control.loops or self.callbacks)
        return runs_once and Object.count(owner, name, step)

    def Delete(self, node: ast.Delete, scope: Scope) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.do.delete_item(*self._elements([target.value, target.slice], scope))
            elif isinstance(target, ast.Name):
                self.Name(target, scope)
                self.bind(target.id, UNBOUND, scope)
            else:
                raise Untraceable("deletes an attribute")

    def If(self, node: ast.If, scope: Scope) -> None:
        arms = (partial(self.block, arm, scope) for arm in (node.body, node.orelse))
        self.paths.branch(self.test(node.test, scope), *arms)

    def Match(self, node: ast.Match, scope: Scope) -> None:
        def from_case(position: int, subject: object) -> None:
            if position == len(node.cases):
                return
            case, others = node.cases[position], partial(from_case, position + 1, subject)
            holds = self.do.truth(self.match_case(case.pattern, subject, scope))
            if case.guard is not None:
                passes = partial(self.as_bool, case.guard, scope)
                holds = self.do.truth(self.paths.branch(holds, passes, lambda: False))
            self.paths.branch(holds, partial(self.block, case.body, scope), others)

        subject = self.visit(node.subject, scope)
        self.paths.holding(subject, partial(from_case, 0, subject))

    def _loop(self, node: ast.For | ast.While, scope: Scope, repeat: Callable[[Any], None]) -> None:
        """`repeat` is given the function that runs the body once."""
        broken = Target()

        def body() -> None:
            scope.loops.append((broken, continued := Target()))
            try:
                self.paths.region(continued, partial(self.block, node.body, scope))
            finally:
                scope.loops.pop()

        def whole() -> None:
            repeat(body)
            self.block(node.orelse, scope)

        self.paths.region(broken, whole)

    def For(self, node: ast.For, scope: Scope) -> None:
        source = self.visit(node.iter, scope)

        def take(body: Callable[[], None], item: object) -> None:
            self.assign(node.target, item, scope)
            body()

        self._loop(node, scope, lambda body: for_each(self.paths, source, partial(take, body)))

    def While(self, node: ast.While, scope: Scope) -> None:
        test = partial(self.test, node.test, scope)
        self._loop(node, scope, partial(repeat_while, self.paths, test))

    def Break(self, node: ast.Break, scope: Scope) -> None:
        self.paths.leave(scope.loops[-1][0])

    def Continue(self, node: ast.Continue, scope: Scope) -> None:
        self.paths.leave(scope.loops[-1][1])

    def Return(self, node: ast.Return, scope: Scope) -> None:
        self.finish(node.value and self.visit(node.value, scope), scope)

    def finish(self, result: object, scope: Scope) -> None:
        self.paths.state[scope.result] = result
        if not scope.is_captured:  # So that an array which only they named counts as unshared.
            self.paths.forget(list(scope.cells.values()), len(self.paths.pending))
        self.paths.leave(scope.end)

    def Raise(self, node: ast.Raise, scope: Scope) -> None:
        what = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        raise Untraceable(f"raises {ast.unparse(what) if what else 'an exception'}")

    def Assert(self, node: ast.Assert, scope: Scope) -> None:
        def fail() -> None:
            raise Untraceable("fails an assertion")

        if __debug__:
            self.paths.branch(self.test(node.test, scope), lambda: None, fail)

    def Try(self, node: ast.Try, scope: Scope) -> None:
        """No handler is traced: a lane that would raise is left to Python."""
        self.gate.catches = True
        body = partial(self.block, [*node.body, *node.orelse], scope)
        if not node.finalbody:
            return body()
        if scope.take:
            raise Untraceable("uses finally in a generator")
        scope.capture()  # Its variables are read after a return.
        paths, waiting = self.paths, len(self.paths.pending)
        end = paths.attempt(Path(paths.control.mask, paths.state), body)
        leaving, paths.pending[waiting:] = paths.pending[waiting:], []

        def finish_and_leave(target: Target) -> None:
            self.block(node.finalbody, scope)
            paths.leave(target)

        for target, path in leaving:
            paths.attempt(path, partial(finish_and_leave, target))
        if end is None:
            raise PathEnded
        paths.control.mask, paths.state = end
        self.block(node.finalbody, scope)

    def With(self, node: ast.With, scope: Scope, position: int = 0) -> None:
        if position == len(node.items):
            return self.block(node.body, scope)
        item, trace = node.items[position], self.paths.trace
        before = trace.catching, trace.muted, trace.quiet
        try:
            with self.visit(item.context_expr, scope) as value:
                if item.optional_vars:
                    self.assign(item.optional_vars, value, scope)
                self.With(node, scope, position + 1)
        finally:
            trace.catching, trace.muted, trace.quiet = before

    def Import(self, node: ast.Import, scope: Scope) -> None:
        for alias in node.names:
            module = self.gate.imported(alias.name, alias.asname is not None, 0)
            self.bind(alias.asname or alias.name.partition(".")[0], module, scope)

    def ImportFrom(self, node: ast.ImportFrom, scope: Scope) -> None:
        module = self.gate.imported(node.module or "", True, node.level)
        for alias in node.names:
            self.bind(alias.asname or alias.name, self.do.attribute(module, alias.name), scope)

    def Lambda(self, node: Definition, scope: Scope) -> Any:
        args = node.args
        defaults = tuple(self.visit(default, scope) for default in args.defaults)
        pairs = zip(args.kwonlyargs, args.kw_defaults, strict=True)
        named = {each.arg: self.visit(default, scope) for each, default in pairs if default}
        scope.capture()
        return _Closure(self, node, scope, scope.root, defaults, named)

    def FunctionDef(self, node: ast.FunctionDef, scope: Scope) -> None:
        decorators = [self.visit(decorator, scope) for decorator in node.decorator_list]
        func = self.Lambda(node, scope)
        for decorator in reversed(decorators):
            func = self.do.call(decorator, func)
        self.bind(node.name, func, scope)


class _Closure(Function):
    def __init__(
        self,
        interpreter: Interpreter,
        definition: Definition,
        parent: Scope | None,
        root: FunctionType,
        defaults: tuple[Any, ...] | None,
        named_defaults: dict[str, Any] | None,
    ) -> None:
        self._interpreter, self._definition = interpreter, definition
        self._parent, self._root = parent, root
        self._signature = signature_of(definition)
        self._bind = FunctionType(self._signature.binder, {}, root.__name__, defaults)
        self._bind.__qualname__ = getattr(definition, "name", "<lambda>")
        self._bind.__kwdefaults__ = named_defaults
        self.holds = [defaults, named_defaults, *(parent.cells_read(definition) if parent else ())]

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        paths = self._interpreter.paths
        named = {name: adopted(paths, value) for name, value in kwargs.items()}
        self._interpreter.callbacks += 1
        try:
            return plain(paths, self.invoke(*adopted(paths, args), **named))
        finally:
            self._interpreter.callbacks -= 1

    def invoke(self, /, *args: object, **kwargs: object) -> Any:
        values = self._bind(*args, **kwargs)
        if self._signature.is_generator:
            return Stream(partial(self._run, values), (self, *values))
        return self._run(values)

    def _run(self, values: tuple[Any, ...], take: Take | None = None) -> Any:
        interpreter, definition, signature = self._interpreter, self._definition, self._signature
        paths, control = interpreter.paths, interpreter.paths.control
        if control.mask and interpreter.running.count(definition) > _DEEPEST_RECURSION:
            raise Untraceable(f"calls itself more than {_DEEPEST_RECURSION} deep")
        scope = Scope(paths, signature.names, self._parent, self._root, signature.global_names)
        scope.take = take
        for name, value in zip(signature.parameters, values, strict=True):
            own = new_container(paths, dict, value) if type(value) is dict else value  # **kwargs
            paths.state[scope.cells[name]] = own

        def body() -> None:
            if isinstance(definition, ast.Lambda):
                control.places.append((self._root.__code__.co_filename, definition.lineno))
                interpreter.finish(interpreter.visit(definition.body, scope), scope)
            else:
                interpreter.block(definition.body, scope)
                interpreter.finish(None, scope)

        splits, control.splits_left = control.splits_left, 0
        waiting = len(paths.pending)
        interpreter.running.append(definition)
        try:
            paths.region(scope.end, body)
            return paths.state[scope.result]
        finally:
            interpreter.running.pop()
            control.splits_left = splits
            variables = () if scope.is_captured else scope.cells.values()
            paths.forget([scope.result, *variables], waiting)
