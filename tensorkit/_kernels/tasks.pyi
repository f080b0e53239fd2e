from collections.abc import Callable

def call_in_slices(
    kernel: Callable[..., None], args: tuple[object, ...], count: int, work: float, n_threads: int
) -> None: ...
