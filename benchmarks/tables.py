"""Which cases and which peer stand in each row of docs/performance.md, and of its chart."""

from typing import NamedTuple

from results import FASTEST, OURS

WARM = f"{OURS} (warm)"
LOOP = "np.apply_along_axis"


class Row(NamedTuple):
    workload: str
    suite: str
    peer: str
    against: str = ""  # How to word the peer, if not by its name.
    cases: str = ""  # A pattern for the names of the cases.


class Table(NamedTuple):
    calls: dict[str, str]  # The heading of each pair of columns, and our entry in it.
    rows: list[Row]


FIRST_AND_REPEATED = {"First call": OURS, "Repeated": WARM}
REPEATED = {"": OURS}
COMPILERS = "The fastest of JAX, Numba and torch.vmap, already compiled"
ARRAY_LIBRARIES = "The fastest of NumPy, PyTorch and Bottleneck"
BLAS = "The faster of OpenBLAS and PyTorch"
REPLACED = "The call that it replaces"
LARGE = r"^\d{4} x \d{4} x \d{3}"
TRACEABLE = "^(?!.*untraceable)"

LIBRARIES = Row("Functions from published libraries", "libraries", LOOP)
LOOPS = Row("Loops and branches", "loops", LOOP)
LOOPS_COMPILED = LOOPS._replace(peer=FASTEST, against="Numba, already compiled")
PIECES = Row(
    "Windows, groups, patches, elements and rows", "entry points", "original", REPLACED, TRACEABLE
)
STRAIGHT = Row("Straight-line functions", "apply", LOOP)
STRAIGHT_COMPILED = Row(
    "Straight-line functions that nothing was tuned on", "untuned", FASTEST, COMPILERS
)
NAMED = Row("Reductions, scans and sorts", "named operations", FASTEST, ARRAY_LIBRARIES)
FLOAT_PRODUCTS = Row("Float matmul", "gemm", FASTEST, BLAS)
CONVOLUTION = Row("conv2d", "conv2d", FASTEST, "The faster of PyTorch and ONNX Runtime")

ENTRY_POINTS = {
    "windows": ("`map_windows`", "`rolling().apply(raw=True)`"),
    "groups": ("`map_groups`", "`groupby().agg`"),
    "patches": ("`generic_filter`", "SciPy's"),
    "elements": ("`vectorize`", "NumPy's"),
    "slices": ("`map_lanes` over two axes", "A list comprehension"),
    "rows": ("`df.apply(axis=1, engine=tk)`", "pandas"),
    "series": ("`Series.map(engine=tk)`", "pandas"),
}

TABLES = {
    "lane headlines": Table(
        FIRST_AND_REPEATED,
        [
            LIBRARIES,
            LOOPS,
            LOOPS_COMPILED._replace(workload=""),
            PIECES,
            STRAIGHT,
            STRAIGHT_COMPILED,
        ],
    ),
    "kernel headlines": Table(
        REPEATED,
        [
            NAMED,
            FLOAT_PRODUCTS,
            Row("Integer and float16 matmul", "gemm without BLAS", "PyTorch"),
            CONVOLUTION,
        ],
    ),
    "libraries": Table(
        FIRST_AND_REPEATED,
        [
            LIBRARIES._replace(workload="All"),
            *(
                LIBRARIES._replace(workload=name, cases=f"^{name.lower()} ")
                for name in "tsfresh pyMannKendall HydroErr empyrical statsmodels SciPy".split()
            ),
            Row("With 3% of the values NaN", "libraries with gaps", LOOP),
        ],
    ),
    "loops": Table(
        FIRST_AND_REPEATED,
        [
            LOOPS._replace(workload="Many lanes"),
            LOOPS_COMPILED._replace(workload=""),
            Row("", "loops", "Numba's first call"),
            Row("One or four lanes of 1,000,000", "long loops", LOOP),
        ],
    ),
    "entry points": Table(
        FIRST_AND_REPEATED,
        [
            *(
                Row(ours, "entry points", "original", theirs, f"^{entry}, (?!untraceable)")
                for entry, (ours, theirs) in ENTRY_POINTS.items()
            ),
            Row(
                "Windows and rows",
                "entry points",
                "pandas with Numba",
                '`engine="numba"`, already compiled',
                TRACEABLE,
            ),
            Row(
                "Functions that cannot be traced",
                "entry points",
                "original",
                REPLACED,
                "untraceable",
            ),
            Row("`curve_fit` on two workers", "workers", LOOP),
        ],
    ),
    "straight-line": Table(
        FIRST_AND_REPEATED,
        [
            STRAIGHT._replace(workload="Benchmark functions"),
            Row("", "apply", "vectorised NumPy", "NumPy, vectorised by hand"),
            Row("", "apply", "JAX", "JAX `jit(vmap)`"),
            Row("", "apply", "Numba", "Numba `guvectorize`"),
            Row("", "apply", "torch.vmap"),
            Row("", "apply", FASTEST, "The fastest of those three"),
            Row("", "apply", "threaded copy", "A threaded copy, which is the limit"),
            Row(
                "Longer expressions, several moments",
                "longer",
                FASTEST,
                "The fastest of those three",
            ),
            Row(
                "Functions that nothing was tuned on",
                "untuned",
                FASTEST,
                "The fastest of those three",
            ),
            Row("A new shape", "first call", FASTEST, "The first call of JAX or Numba"),
            Row("Many short functions", "lane functions", "NumPy", LOOP),
        ],
    ),
    "named": Table(
        REPEATED,
        [
            Row("Every operation", "named operations", "NumPy or SciPy"),
            Row("", "named operations", "PyTorch"),
            Row("", "named operations", "Bottleneck"),
            Row("", "named operations", FASTEST, "The fastest of those"),
            Row(
                "All but `prod`", "named operations", FASTEST, "The fastest of those", "^(?!prod,)"
            ),
            Row("`convolve`, 5 to 49 taps", "convolve", "SciPy"),
            Row("`nanquantile` down 365 x 10,000", "nanquantile", "NumPy"),
            Row("4 x 4 arrays", "4x4 arrays", "NumPy or SciPy", "NumPy"),
        ],
    ),
    "sweep": Table(
        REPEATED,
        [
            Row(
                "Lane functions, first call",
                "Lane functions, first call",
                "NumPy",
                "NumPy's time, plus a tenth, plus 2 ms",
            ),
            Row("Lane functions, again", "Lane functions, again", "NumPy"),
            Row("Named operations, again", "Named operations, again", "NumPy"),
            Row("Named operations, new shapes", "Named operations, new shapes", "NumPy"),
        ],
    ),
    "products": Table(
        REPEATED,
        [
            FLOAT_PRODUCTS._replace(workload="float32 and float64"),
            Row("Of those, about 1000 cubed and up", "gemm", "NumPy", "OpenBLAS", LARGE),
            Row("", "gemm", "FMA peak", "The processor's peak", LARGE),
            Row("int8 and int16", "gemm without BLAS", "PyTorch", cases="int8|int16"),
            Row("int32", "gemm without BLAS", "PyTorch", cases="int32"),
            Row("float16", "gemm without BLAS", "PyTorch", cases="float16"),
            Row("Integers and float16", "gemm without BLAS", "NumPy"),
            Row("`einsum`", "einsum", FASTEST, "The faster of NumPy (`optimize=True`) and PyTorch"),
        ],
    ),
    "images": Table(
        REPEATED,
        [
            Row("`conv2d`", "conv2d", "PyTorch"),
            Row("", "conv2d", "ONNX Runtime"),
            Row("Gradients of `conv2d`", "conv2d gradients", "PyTorch"),
            Row("`im2col`", "im2col", FASTEST, "The faster of NumPy and PyTorch"),
            Row("`im2row`", "im2row", "NumPy"),
            Row("`col2im`", "col2im", "PyTorch"),
            Row("`max_pool2d`", "max_pool2d", "PyTorch"),
            Row("`avg_pool2d`", "avg_pool2d", "PyTorch"),
        ],
    ),
    "tensors": Table(
        REPEATED,
        [
            Row("ResNet-18, forward", "ResNet-18", "PyTorch"),
            Row("A transformer block, forward", "transformer block", "PyTorch"),
            Row(
                "A training step, two convolutions",
                "training step",
                "PyTorch",
                cases="convolutions",
            ),
            Row(
                "A training step, dense layers",
                "training step",
                "PyTorch",
                cases="^(?!.*convolutions)",
            ),
            Row(
                "Layer norm as a lane function, with its gradient",
                "layer norm, forward and backward",
                "PyTorch",
            ),
            Row("`ones` and `full`, 4 MB and 128 MB", "ones and full", "NumPy"),
            Row("`zeros`, then a write", "zeros, then a write", "NumPy"),
        ],
    ),
    "system": Table(
        REPEATED,
        [
            Row(
                "A lane function on two Dask workers",
                "Dask, two workers",
                "dask.array",
                "`dask.array.apply_along_axis`",
            ),
            Row("", "Dask, two workers", "xarray", "`xarray.apply_ufunc(vectorize=True)`"),
            Row("The import and a first call", "import", "NumPy", cases="first call"),
            Row(
                "Alternating `tk.sum` with NumPy's `matmul`",
                "threads",
                "the two apart",
                "The two run apart",
            ),
        ],
    ),
}

CHART = [
    (LIBRARIES._replace(workload="Functions from published libraries, first call"), OURS),
    (LIBRARIES._replace(workload="The same, repeated"), WARM),
    (LOOPS._replace(workload="Loops and branches, first call"), OURS),
    (LOOPS_COMPILED._replace(workload="The same, repeated"), WARM),
    (PIECES._replace(workload="Windows, groups, patches and rows, first call"), OURS),
    (STRAIGHT._replace(workload="Straight-line functions, first call"), OURS),
    (STRAIGHT_COMPILED._replace(workload="Others that nothing was tuned on, repeated"), WARM),
    (NAMED, OURS),
    (FLOAT_PRODUCTS, OURS),
    (CONVOLUTION, OURS),
]
