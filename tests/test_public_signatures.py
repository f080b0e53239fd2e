"""A call that the first release accepted still binds to the same parameters, with its defaults.

release_signatures.json is `described` for each of `public_members`, as that release has them.
"""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import tensorkit as tk

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
INTERNAL = {"__del__", "__getstate__", "__reduce__", "__setstate__"}


def public_members():
    members = {name: getattr(tk, name) for name in tk.__all__}
    for owner in tk.Tensor, tk.Plan:
        ours = [base for base in owner.__mro__ if base.__module__ != "builtins"]
        for name in {name for base in ours for name in vars(base)} - INTERNAL:
            member = getattr(owner, name)
            if not name.startswith("_") or (name.endswith("__") and inspect.isfunction(member)):
                members[f"{owner.__name__}.{name}"] = member
    return members


def described(member):
    """The name, kind and default of each parameter, or None for an attribute."""
    if not callable(member):
        return None
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(member).parameters.values()
    ]


def breaks(old, new):
    """The parameters that make a call written for `old` fail, or mean something else."""
    now = {name: (kind, default) for name, kind, default in new}
    positional = [parameter for parameter in new if parameter[1] in POSITIONAL]
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            kept = any(each == kind for _, each, _ in new)
            kept &= kind == "VAR_KEYWORD" or len(positional) == place
        elif kind == "KEYWORD_ONLY":
            kept = name in now and "KEYWORD" in now[name][0] and default in (None, now[name][1])
        else:
            kept = place < len(positional) and default in (None, positional[place][2])
            kept = kept and (kind == "POSITIONAL_ONLY" or positional[place][:2] == [name, kind])
        if not kept:
            yield name
    before = {name for name, _, _ in old}
    for place, (name, kind, default) in enumerate(new):
        replaces = kind in POSITIONAL and place < len(old) and old[place][1] in POSITIONAL
        if default is None and not (kind.startswith("VAR") or name in before or replaces):
            yield name


@pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="some are those of NumPy's C functions"
)
def test_the_releases_signatures_hold():
    released = json.loads(Path(__file__).with_name("release_signatures.json").read_text())
    broken = {}
    for name, old in released.items():
        owner, _, attribute = name.rpartition(".")
        member = getattr(getattr(tk, owner) if owner else tk, attribute)
        if old is not None and (found := list(breaks(old, described(member)))):
            broken[name] = found
    assert not broken


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        (lambda y, /, a, b=1, d=0, *, c=2, e=0: None, []),
        (lambda x, /, a=0, b=1, c=2: None, []),
        (lambda x, /, a, d=0, b=1, *, c=2: None, ["b"]),
        (lambda x, /, a, b=2, *, c=2: None, ["b"]),
        (lambda x, a, /, b=1, *, c=2: None, ["a"]),
        (lambda x, /, a, b=1: None, ["c"]),
        (lambda x, /, a, b=1, *, c=2, d: None, ["d"]),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert list(breaks(described(lambda x, /, a, b=1, *, c=2: None), described(new))) == broken
