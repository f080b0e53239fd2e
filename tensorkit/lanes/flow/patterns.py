"""The patterns of ``match``."""

import ast
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tensorkit.lanes.flow.expressions import Expressions
from tensorkit.lanes.flow.paths import Work
from tensorkit.lanes.flow.scopes import Scope, stored_names
from tensorkit.lanes.flow.state import Mixed
from tensorkit.lanes.tracer.foreign import Foreign
from tensorkit.lanes.tracer.gate import MISSING, Class
from tensorkit.lanes.tracer.trace import Untraceable

# The one positional pattern of these classes is for the subject itself.
_SELF_MATCHING = (bool, dict, float, int, list, str, tuple)


class Patterns(Expressions):
    """Each method returns whether the subject matches, as a Python bool that may differ by lane."""

    def match_case(self, pattern: ast.pattern, subject: object, scope: Scope) -> Any:
        """The pattern's variables keep their old values unless all of it matches."""
        cells = [scope.cell(name) for name in sorted(stored_names(ast.walk(pattern)))]
        before = {cell: self.paths.state[cell] for cell in cells if cell}
        paths, match = self.paths, partial(self.matches, pattern, subject, scope)
        matched = paths.holding(tuple(before.values()), match)
        paths.branch(self.do.truth(matched), lambda: None, lambda: paths.state.update(before))
        return matched

    def matches(self, pattern: ast.pattern, subject: object, scope: Scope) -> Any:
        if type(subject) is Mixed and not isinstance(pattern, ast.MatchAs):
            return self.paths.split(subject, lambda one: self.matches(pattern, one, scope))
        method = getattr(self, type(pattern).__name__, None)
        if method is None:
            raise Untraceable("matches a mapping, or a sequence with a star; use if instead")
        return self.do.as_bool(method(pattern, subject, scope))

    def _until(self, decisive: bool, tests: Sequence[Callable[[], Any]]) -> Any:
        """Make the tests in turn, until one gives the `decisive` answer."""
        if not tests:
            return not decisive
        arms: list[Work] = [lambda: decisive, partial(self._until, decisive, tests[1:])]
        return self.paths.branch(self.do.truth(tests[0]()), *arms[:: 1 if decisive else -1])

    def _each(self, pairs: Iterable[tuple[ast.pattern, Callable[[], Any]]], scope: Scope) -> Any:
        def test(pattern: ast.pattern, fetch: Callable[[], Any]) -> Any:
            return self.matches(pattern, fetch(), scope)

        return self._until(False, [partial(test, *pair) for pair in pairs])

    def MatchValue(self, node: ast.MatchValue, subject: object, scope: Scope) -> Any:
        return self.do.binary(operator.eq, subject, self.visit(node.value, scope))

    def MatchSingleton(self, node: ast.MatchSingleton, subject: object, scope: Scope) -> Any:
        return self.do.is_same(subject, node.value)

    def MatchOr(self, node: ast.MatchOr, subject: object, scope: Scope) -> Any:
        return self._until(True, [partial(self.matches, x, subject, scope) for x in node.patterns])

    def MatchAs(self, node: ast.MatchAs, subject: object, scope: Scope) -> Any:
        if node.name:
            self.bind(node.name, subject, scope)
        return self.matches(node.pattern, subject, scope) if node.pattern else True

    def MatchSequence(self, node: ast.MatchSequence, subject: object, scope: Scope) -> Any:
        kind = self.do.real_type(subject)
        if not issubclass(kind, Sequence) or issubclass(kind, str | bytes | bytearray):
            return False
        if any(isinstance(each, ast.MatchStar) for each in node.patterns):
            raise Untraceable("matches a sequence with a star; use if instead")
        items = (partial(self.do.get_item, subject, i) for i in range(len(node.patterns)))
        fits = self.do.binary(operator.eq, self.do.call(len, subject), len(node.patterns))
        rest = partial(self._each, zip(node.patterns, items, strict=True), scope)
        return self._until(False, [lambda: fits, rest])

    def MatchClass(self, node: ast.MatchClass, subject: object, scope: Scope) -> Any:
        kind = self.visit(node.cls, scope)
        if not self.do.call(isinstance, subject, kind):
            return False
        if len(node.patterns) == 1 and not node.kwd_attrs and isinstance(kind, Foreign):
            if Foreign.real(kind) in _SELF_MATCHING:
                return self.matches(node.patterns[0], subject, scope)
        names: Any = Class.member(kind, "__match_args__") if type(kind) is Class else MISSING
        names = [*(() if names is MISSING else names)[: len(node.patterns)], *node.kwd_attrs]
        values = [partial(self.do.attribute, subject, name) for name in names]
        return self._each(zip([*node.patterns, *node.kwd_patterns], values, strict=True), scope)
