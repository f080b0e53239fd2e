"""Tracing a function with its branches merged and its loops kept as loops.

A stand-in learns of an ``if`` only when it is asked for its truth, and of a loop not at all. So
this package interprets the function's syntax tree, on the tracer's stand-ins. Every lane takes both
arms of a branch under a mask, and the body of a loop becomes one step of the graph.

Each module imports only from those before it:

source       the syntax tree of a running function
state        variables, containers, iterators, and values whose type differs by lane
numbers      numbers of several types in one vector
value_forms  what the values on several paths have in common
merging      one state for several paths
paths        branches, and leaving for the end of a loop or a function
rolling      the body of a loop, traced once
lists        lists whose length differs by lane
conversion   to and from the values that rules take
iteration    what ``for`` and ``while`` go over
containers   indexing and methods of lists, dicts and sets
prelude      the builtins that loop, in plain Python
objects      instances of the user's classes
library_calls
             calls of builtins and of library functions
operations   operators, attributes and calls
scopes, expressions, patterns, interpreter
             the syntax itself
"""
