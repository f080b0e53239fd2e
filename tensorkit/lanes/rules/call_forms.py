"""The list of the forms in which a call on a block of lanes is the call on each lane.

A form says which arguments hold the data, of which ranks and dtypes, and which settings may differ
from their defaults. Any other call is refused. Before you list one, read the library's source for
whatever looks at the whole array: a test with ``any``, a choice of method, a dtype that depends on
the values, a setting that is broadcast, or separate code for one dimension.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from tensorkit._core.arrays import Array
from tensorkit.lanes.rules.batched_calls import call_batched, selection, signature_of
from tensorkit.lanes.rules.settings import Allowed, OneOf, Settings, number, vector
from tensorkit.lanes.tracer.failures import raise_if_from_signal
from tensorkit.lanes.tracer.library import reveal
from tensorkit.lanes.tracer.ragged import Ragged
from tensorkit.lanes.tracer.reads import MOST_BYTES
from tensorkit.lanes.tracer.table import Func, name_of, rule
from tensorkit.lanes.tracer.trace import Untraceable, current_trace
from tensorkit.lanes.tracer.values import lift


@dataclass(frozen=True)
class CallForm:
    """How a family of functions is batched. For `shared` and `same_bits`, see `call_batched`.

    data, ranks, kinds
        The parameters that may differ by lane, their common rank, and their kinds of dtype.
    settings
        What each other parameter may be, besides its default. A function need not have them all.
    lanes
        How the function is kept from mixing lanes: by its ``axis``, by giving it all other
        ``axes``, or not at all, because it takes leading dimensions as a "stack".
    accepts
        Given the settings and the data, whether they meet any further condition.
    groups
        As for `call_batched`, given the settings first.
    for_block
        Given the settings and the blocks, the result, if the function itself takes no block.
    ragged
        Whether ragged vectors are taken as they are, and the result is of a "fixed" shape or of the
        "same" length. Otherwise each length is a path of its own.
    leading
        Whether a result may have dimensions before those of the data, as for several quantiles.
    same_bits
        It may depend on the settings. A form that raises a scalar to a power does not have them:
        NumPy computes the powers of an array in another way.
    omits
        Whether ``nan_policy="omit"`` is the call without the NaNs, of "each" sample or in "pairs".
    copies
        Given the settings and a lane's size, how many times the library repeats each element, if
        the settings can make that many. Its blocks then have fewer lanes.
    """

    data: str
    settings: Mapping[str, Allowed] = field(default_factory=dict)
    ranks: Sequence[int] = (1, 2)
    kinds: str = "biuf"
    lanes: Literal["axis", "axes", "stack"] = "axis"
    accepts: Callable[..., bool] | None = None
    groups: Callable[..., Array] | None = None
    for_block: Func | None = None
    ragged: Literal["fixed", "same"] | None = None
    leading: bool = False
    omits: Literal["each", "pairs"] | None = None
    same_bits: bool | Callable[[Settings], bool] = False
    shared: Sequence[int] = ()
    copies: Callable[[Settings, int], float] = lambda settings, size: 1

    def has_same_bits(self, settings: Settings) -> bool:
        return self.same_bits(settings) if callable(self.same_bits) else self.same_bits

    def but(self, **changes: Any) -> "CallForm":
        return replace(self, **changes)

    def allowing(self, **settings: Allowed) -> "CallForm":
        return replace(self, settings={**self.settings, **settings})


# By "module:name".
FORMS: dict[str, CallForm] = {}


def batch(module: str, names: str, form: CallForm) -> None:
    """List a form for some functions. Its rule comes after any fused one."""
    for name in names.split():
        FORMS[f"{module}:{name}"] = form
        declare = rule(f"{module}:{name}", last=True, ragged=bool(form.ragged), with_func=True)
        declare(partial(call_in_form, form))


class Bound(NamedTuple):
    """A call, split into the arguments that hold the data, and the constant settings."""

    func: Any
    names: list[str]  # The parameter that each of `data` was given for.
    data: list[Any]
    given: dict[str, Any]
    settings: Settings  # With the defaults.

    def without_data(self) -> Callable[..., Any]:
        """A function that makes the call with other data, and with any changed settings."""
        func, names, given, signature = self.func, self.names, self.given, signature_of(self.func)
        variadic = signature.parameters[names[0]].kind is inspect.Parameter.VAR_POSITIONAL

        def call(*arrays: Array, **changes: object) -> Any:
            supplied = {names[0]: arrays} if variadic else dict(zip(names, arrays, strict=True))
            bound = inspect.BoundArguments(signature, given | supplied | changes)
            return func(*bound.args, **bound.kwargs)

        return call


def bind(
    func: Any, data: str, allowed: Mapping[str, Allowed], args: Sequence[Any], kwargs: Settings
) -> Bound:
    """Refuses a call with a setting that is neither `allowed` nor its default."""
    signature = signature_of(func)
    try:
        given = dict(signature.bind(*args, **kwargs).arguments)
    except TypeError as error:
        raise_if_from_signal(error)
        raise Untraceable(f"calls {name_of(func)} with other arguments: {error}") from None
    names: list[str] = []
    arrays: list[Any] = []
    for name in data.split():
        if given.get(name) is not None:
            variadic = signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
            items = given.pop(name) if variadic else [given.pop(name)]
            names += [name] * len(items)
            arrays += map(lift, items)
    if not arrays:
        raise Untraceable(f"calls {name_of(func)} without data")
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    for name in given:
        item = given[name] = kept(given[name])
        is_default = type(item) is type(defaults[name]) and item == defaults[name]
        if not (is_default or (name in allowed and allowed[name](item))):
            raise Untraceable(f"passes {name_of(func)} a value of `{name}` that is not batched")
    return Bound(func, names, arrays, given, defaults | given)


def kept(item: object) -> Any:
    """The real value of a constant, for a step to keep. Some functions insist on writing to it."""
    item = reveal(item)
    if type(item) is np.ndarray:
        current_trace().reusable &= item.nbytes <= MOST_BYTES
        return item.copy()
    if type(item) in (list, tuple) and not vector(item):
        return type(item)(map(kept, item))
    return item


def call_in_form(form: CallForm, func: Func, /, *args: object, **kwargs: object) -> Any:
    allowed: dict[str, Allowed] = {"axis": OneOf([None], number), **form.settings}
    bound = bind(func, form.data, allowed, args, kwargs)
    data, settings, rank = bound.data, bound.settings, bound.data[0].ndim
    if rank not in form.ranks or any(x.ndim != rank for x in data):
        raise Untraceable(f"passes {name_of(func)} data of a rank that is not batched")
    if any(x.dtype.kind not in form.kinds for x in data):
        raise Untraceable(f"passes {name_of(func)} data of a dtype that is not batched")
    if form.accepts and not form.accepts(settings, *data):
        return NotImplemented
    axes = _axes_in_block(form, settings, rank)
    if axes is None:
        return NotImplemented

    # An array that is given twice stays one array: some functions ask whether ``x is y``.
    operands = _without_nan(form, settings, data)
    distinct = list({id(x): x for x in operands}.values())
    places = [[*map(id, distinct)].index(id(x)) for x in operands]
    call, in_block = bound.without_data(), {**settings, **axes}
    keeps_axis = bool("keepdims" in bound.given and settings["keepdims"])

    def spread(function: Func) -> Callable[..., Any]:
        return lambda *arrays: function(*(arrays[place] for place in places))

    def for_block(*blocks: Array) -> Any:
        result = form.for_block(in_block, *blocks) if form.for_block else call(*blocks, **axes)
        if form.leading:
            return np.moveaxis(result, -rank - keeps_axis, 0)
        return result

    return call_batched(
        func,
        distinct,
        spread(call),
        spread(for_block),
        groups=spread(partial(form.groups, in_block)) if form.groups else None,
        same_bits=form.has_same_bits(settings),
        shared=form.shared,
        follows=0 if form.ragged == "same" else None,
        copies=lambda size: form.copies(settings, size),
    )


def _axes_in_block(form: CallForm, settings: Settings, rank: int) -> dict[str, Any] | None:
    """The setting that makes a function work within each lane of a block, if there is one."""
    if form.lanes == "stack":
        return {}
    if form.lanes not in settings:  # As in older versions of a library.
        return None
    if form.lanes == "axes":
        return {"axes": tuple(range(1, rank + 1))}
    axis = -1 if settings["axis"] is None and rank == 1 else settings["axis"]
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        return None
    return {"axis": int(axis) % rank + 1}


def _without_nan(form: CallForm, settings: Settings, data: list[Any]) -> list[Any]:
    """SciPy would omit NaN lane by lane. Without them, the lanes can be batched by length."""
    if not form.omits or settings.get("nan_policy") != "omit" or data[0].ndim != 1:
        return data
    if Ragged in map(type, data) or all(x.dtype.kind != "f" for x in data):
        return data
    masks = [x == x for x in data]
    if form.omits == "pairs":
        if len({x.shape for x in data}) > 1:
            return data
        masks = [reduce(np.logical_and, masks)] * len(data)
    return [selection(x, lift(mask)) for x, mask in zip(data, masks, strict=True)]
