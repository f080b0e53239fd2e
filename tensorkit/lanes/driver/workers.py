"""The loop engine on several processes, for a function that the user promises has no effects.

The function and the lanes go to temporary files once. Each worker maps the lanes, and calls the
function on a batch of them at a time. Batches are taken back in order, so results, writes, warnings
and the first exception are those of the loop in one process.
"""

import pickle
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import permutations
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from tensorkit._core import progress, warning_filters
from tensorkit._core.arrays import Array, overlap, overlaps_itself
from tensorkit._core.caches import cached
from tensorkit._core.options import Engine, current_options, options
from tensorkit.lanes.driver import loop, sharing
from tensorkit.lanes.driver.call import Keywords, LaneCall
from tensorkit.lanes.driver.results import Results
from tensorkit.lanes.driver.slices import LaneFunction
from tensorkit.lanes.tracer.failures import raise_if_from_signal

_BATCHES_PER_WORKER = 32  # Enough that the workers finish together, and the progress bar moves.
_BATCH_BYTES = 4 << 20
_BYTES_PER_RESULT = 256  # Of the Python objects that hold one.
# Code that these modules call is already one of several tasks that share the cores.
_TASK_RUNNERS = {"dask.local", "distributed.worker", "joblib.parallel"}


class _Job(NamedTuple):
    """What is the same for every batch."""

    func: LaneFunction
    args: Sequence[object]
    kwargs: Keywords
    lanes: list[sharing.SharedLanes]
    wanted: str
    engine: Engine
    float_errors: dict[str, Any]
    warning_filters: list[Any]


class _Report(NamedTuple):
    """What a worker found, for the lanes before the first that raised."""

    done: range
    returned: Array | list[Any]
    warned: list[tuple[str, type[Warning], str, int]]
    traceback: str
    error: Exception | None  # None as well for one that pickling would not preserve.


def can_take(call: LaneCall) -> bool:
    """Whether workers are asked for, and would do what the loop does."""
    if current_options().workers == 1:
        return False
    if any(type(lanes) is not np.ndarray or lanes.dtype.hasobject for lanes in call.lanes):
        return False
    # Were these written to, a lane would depend on those before it.
    if any(x.flags.writeable and overlaps_itself(x) for x in call.lanes):
        return False
    if any(x.flags.writeable and overlap(x, y) for x, y in permutations(call.lanes, 2)):
        return False
    callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
    return not callers & _TASK_RUNNERS


def run(call: LaneCall, results: Results, numbers: range) -> None:
    """`loop.run`, on the workers."""
    with tempfile.TemporaryDirectory(prefix="tensorkit-") as name:
        folder = Path(name)
        shared = [sharing.share(x, numbers, folder / str(i)) for i, x in enumerate(call.lanes)]
        _save_job(call, shared, results.wanted, folder / "job")
        seen: dict[Any, Any] = {}
        with _batches(call, numbers, folder / "job") as batches:
            for batch in batches:
                for message, category, filename, line in batch.warned:
                    warnings.warn_explicit(message, category, filename, line, registry=seen)
                for lanes, copy in zip(call.lanes, shared, strict=True):
                    copy.write_back(lanes, batch.done)
                result_of = partial(_result, batch.returned)
                loop.gather(call, results, result_of, range(len(batch.done)), batch.done.start)
                progress.reach(batch.done.stop)
                if batch.traceback:
                    _raise(call, results, batch)


def _save_job(call: LaneCall, lanes: list[sharing.SharedLanes], wanted: str, path: Path) -> None:
    filters = warning_filters.in_force()
    if all(action != "error" for action, *_ in filters):
        # The others are applied here. Sending one would make every worker import its library.
        filters = [item for item in filters if item[2].__module__ == "builtins"]
    float_errors = {**np.geterr(), "call": np.geterrcall()}
    engine = current_options().engine
    job = _Job(call.func, call.args, call.kwargs, lanes, wanted, engine, float_errors, filters)
    try:
        with path.open("wb") as file, _users_modules_by_value():
            _import("cloudpickle").dump(job, file)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise_if_from_signal(error)
        raise TypeError(f"workers need a function that can be pickled: {error}") from error


def _is_users(module: Any) -> bool:
    # Not `getattr`, which may make a lazy module load.
    source = Path((type(module) is ModuleType and vars(module).get("__file__")) or "")
    return (
        source.suffix == ".py"
        and not {"site-packages", "dist-packages"} & set(source.parts)
        and module.__name__.partition(".")[0] not in {"tensorkit", *sys.stdlib_module_names}
        and sys.modules.get(module.__name__) is module
    )


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    """Pickle them as they are now. Importing them would undo changes to their globals."""
    cloudpickle = _import("cloudpickle")
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in set(filter(_is_users, list(sys.modules.values()))):
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _import(name: str) -> Any:
    try:
        return __import__(name)
    except ImportError as error:
        raise ImportError(f"workers need {name}: pip install 'tensorkit[parallel]'") from error


@contextmanager
def _batches(call: LaneCall, numbers: range, job: Path) -> Iterator[Iterator[_Report]]:
    """The batches in order, as they finish. An exception in the block kills the workers."""
    joblib = _import("joblib")
    count = joblib.cpu_count() if current_options().workers == -1 else current_options().workers
    lane_bytes = sum(lanes.shape[-1] * lanes.itemsize for lanes in call.lanes)
    most = _BATCH_BYTES // (lane_bytes + _BYTES_PER_RESULT)
    size = max(min(len(numbers) // (_BATCHES_PER_WORKER * count), most), 1)
    task = joblib.delayed(_run_batch)
    pool = joblib.Parallel(count, backend="loky", return_as="generator", batch_size=1)
    batches = pool(task(job, numbers[at : at + size]) for at in range(0, len(numbers), size))
    try:
        yield batches
    except joblib.externals.loky.process_executor.TerminatedWorkerError as error:
        raise RuntimeError(
            "a worker process died while it ran the function: it crashed, exited, or was killed "
            "for want of memory"
        ) from error
    except BaseException:
        with suppress(CancelledError):
            batches.throw(CancelledError)  # `close` would warn about the batches that are left.
        raise


def _raise(call: LaneCall, results: Results, batch: _Report) -> None:
    number, error = batch.done.stop, batch.error
    if error is None:
        loop.run(call, results, range(number, number + 1))
        error = RuntimeError("the function raised an exception that cannot be pickled")
    error.add_note(f"In a worker process, on lane {number}:\n{batch.traceback}")
    raise error


def _result(returned: Array | list[Any], position: int) -> Any:
    return returned[position] if isinstance(returned, list) else returned[position, ...]


# What follows runs in a worker.


@cached(1)
def _load_job(path: Path) -> _Job:
    job: _Job = pickle.loads(path.read_bytes())
    return job


def _run_batch(path: Path, numbers: range) -> _Report:
    job, returned = _load_job(path), []
    lanes = [shared.mapped() for shared in job.lanes]
    func, items = loop.calls(job.func, lanes, job.args, job.kwargs, numbers)
    trace, error = "", None
    with warnings.catch_warnings(record=True) as caught:
        warnings.filters = job.warning_filters
        try:
            with np.errstate(**job.float_errors), options(engine=job.engine):
                for item in items:
                    returned.append(_copied(func(item), job.wanted))
        except Exception as raised:
            trace, error = traceback.format_exc(), raised if _survives_pickling(raised) else None
    warned = [(str(each.message), each.category, each.filename, each.lineno) for each in caught]
    return _Report(numbers[: len(returned)], _packed(returned), warned, trace, error)


def _copied(returned: Any, wanted: str) -> Any:
    """The next call may change what this one returned."""
    if wanted == "none":
        return None
    if wanted == "several" and isinstance(returned, tuple):
        return tuple([np.array(item, subok=True) for item in returned])
    return np.array(returned, subok=True)


def _packed(returned: list[Any]) -> Array | list[Any]:
    """One array, if the results are alike. It pickles far faster than many."""
    if {type(item) for item in returned} != {np.ndarray}:
        return returned
    alike = len({(item.shape, item.dtype) for item in returned}) == 1
    return np.stack(returned, dtype=returned[0].dtype) if alike else returned


def _survives_pickling(error: Exception) -> bool:
    try:
        copy = pickle.loads(_import("cloudpickle").dumps(error))
        return type(copy) is type(error) and str(copy) == str(error)
    except Exception as failure:  # Pickling runs the class's own code, which may raise anything.
        raise_if_from_signal(failure)
        return False
