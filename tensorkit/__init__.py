"""Fused, threaded Cython kernels behind NumPy's API.

Start with `apply_along_axis`, which takes the place of NumPy's, and `explain`, which tells how it
runs a function. A *lane* is a 1-D slice along the chosen axis, such as one row of a matrix.
"""

import importlib as _importlib
import typing as _typing

from tensorkit._core.config import __version__ as __version__

# The public names are those of `_api`, which loads when the first of them is used.
if _typing.TYPE_CHECKING:
    from tensorkit._api import *  # noqa: F403
else:

    def _load_api() -> dict[str, _typing.Any]:
        api = _importlib.import_module("tensorkit._api")
        public = {name: x for name, x in vars(api).items() if not name.startswith("_")}
        globals().update(public, __all__=sorted(public))
        return globals()

    def __getattr__(name: str) -> _typing.Any:
        if name == "__pandas_udf__":  # pandas looks for it on what is given as `engine`.
            _load_api()
            return _importlib.import_module("tensorkit.interop.pandas.engine")
        if (name == "__all__" or not name.startswith("_")) and name in _load_api():
            return globals()[name]
        raise AttributeError(f"module 'tensorkit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*_load_api()["__all__"], "__version__"]
