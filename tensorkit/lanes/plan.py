"""What `explain` returns. Pickles of earlier versions name this module, so it must not move."""

from dataclasses import dataclass, field

ENGINES = ("fused", "batched", "loop")


@dataclass(frozen=True, repr=False)
class Plan:
    """How a function would run over the lanes, or 1-D slices, of an array.

    Its ``repr`` also shows the traced program.

    Attributes
    ----------
    engine : {"fused", "batched", "loop"}
        The slowest engine that takes a lane.
    lanes : dict of str to int
        How many lanes each of the three engines takes.
    reason : str
        Why not every lane is fused, with the file and line where there is one. Else empty.

    Examples
    --------
    >>> tk.explain(lambda v: v - v.mean(), np.ones((1000, 8))).lanes
    {'fused': 1000, 'batched': 0, 'loop': 0}
    """

    __module__ = "tensorkit"

    engine: str
    lanes: dict[str, int]
    reason: str
    _program: str = field(default="", compare=False)

    def __repr__(self) -> str:
        heading = f"Plan(engine={self.engine!r}, lanes={self.lanes}, reason={self.reason!r})"
        return "\n".join(filter(None, [heading, self._program]))
