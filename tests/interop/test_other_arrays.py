"""Arrays that have no handler give the answer of the equal ndarray."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
from support import normal
from support.interop_cases import ALL_CASES, CUBE, agree, check_case, each_case, results, trend

import tensorkit as tk


def as_memmap(x, folder):
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, x)
    return np.load(path, mmap_mode="r")


def plain(result):
    assert type(result) is np.ndarray or isinstance(result, np.generic)
    return result


@each_case
def test_memmaps(name, tmp_path):
    check_case(name, lambda x: as_memmap(x, tmp_path), plain)


@each_case
def test_pytorch_tensors(name):
    check_case(name, pytest.importorskip("torch").tensor, plain)


@each_case
def test_jax_arrays(name):
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        check_case(name, jax.numpy.asarray, plain)


@each_case
def test_lists(name):
    check_case(name, lambda x: x.tolist() if x.dtype in (float, int, bool) else x, plain)


# These call NumPy's matmul or outer, and get whatever those do with a mask.
PRODUCTS = ("matmul", "apply_along_axis", "a matrix per lane", "several results")


@pytest.mark.parametrize("name", [name for name in ALL_CASES if not name.startswith(PRODUCTS)])
@pytest.mark.filterwarnings("ignore:overflow")  # numpy.ma casts its fill value to float16.
def test_a_mask_is_honoured_or_refused(name):
    func, x, *others = ALL_CASES[name]
    mask = np.arange(x.size).reshape(x.shape) == 5
    try:
        first, second = (
            func(np.ma.array(np.where(mask, np.array(hidden, x.dtype), x), mask=mask), *others)
            for hidden in (1, 3)
        )
    except TypeError as error:
        assert "mask" in str(error).lower()
        return
    for a, b in zip(results(first), results(second), strict=True):
        agree(np.ma.filled(a, 0), np.ma.filled(b, 0))


def test_frames_and_series():
    pd = pytest.importorskip("pandas")
    x = normal(3000, 4)
    x[5, 2] = np.nan  # pandas' own reductions would skip it.
    frame = pd.DataFrame(x)
    for func in (
        lambda a: tk.std(a, axis=0),
        lambda a: tk.apply_along_axis(trend, 0, a),
        lambda a: tk.matmul(a, x.T[:, :3]),
        lambda a: tk.add(a, 1),
        tk.cumsum,
    ):
        agree(plain(func(frame)), func(x))
    agree(plain(tk.softmax(frame[0])), tk.softmax(x[:, 0]))
    with pytest.raises(TypeError, match="dtype object"):
        tk.softmax(frame.assign(name="a"))


def test_a_pytorch_tensor_that_requires_a_gradient_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(RuntimeError, match="requires grad"):
        tk.sum(torch.tensor(CUBE, requires_grad=True))


def test_importing_tensorkit_imports_nothing_optional():
    script = """
import sys, numpy
before = set(sys.modules)
import tensorkit
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
    found = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    packages = {name for name in found.stdout.split() if "cython" not in name}
    assert packages - sys.stdlib_module_names - {"numpy"} == {"tensorkit"}


@pytest.mark.parametrize(
    "func", [tk.add, tk.vecdot, tk.matmul, lambda a, b: tk.map_lanes(np.subtract, a, b)]
)
def test_series_are_paired_by_position_with_a_warning_if_their_labels_differ(func):
    pd = pytest.importorskip("pandas")
    a = pd.Series([1.0, 2.0, 4.0], list("abc"))
    frame = pd.DataFrame([a, 2 * a])
    for left in a, frame:
        with pytest.warns(UserWarning, match="by position") as caught:
            agree(func(left, a[::-1]), func(left.to_numpy(), a.to_numpy()[::-1]))
        assert caught[0].filename == __file__
        with warnings.catch_warnings(action="error"):
            func(left, 3 * a)
            func(left, a.to_numpy())
