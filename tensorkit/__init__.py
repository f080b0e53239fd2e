"""Fused, threaded Cython kernels behind NumPy's API."""

from tensorkit import interop as interop
from tensorkit._core.config import __version__ as __version__
from tensorkit._core.config import show_config
from tensorkit._core.options import options
from tensorkit._core.threads import get_num_threads, set_num_threads
from tensorkit._kernels.memory import empty_cache
from tensorkit.autograd import *  # noqa: F403
from tensorkit.ops.apply import *  # noqa: F403
from tensorkit.ops.conv import *  # noqa: F403
from tensorkit.ops.elementwise import *  # noqa: F403
from tensorkit.ops.indexing import *  # noqa: F403
from tensorkit.ops.linalg import *  # noqa: F403
from tensorkit.ops.nans import *  # noqa: F403
from tensorkit.ops.ordering import *  # noqa: F403
from tensorkit.ops.patches import *  # noqa: F403
from tensorkit.ops.pooling import *  # noqa: F403
from tensorkit.ops.reductions import *  # noqa: F403
from tensorkit.ops.scans import *  # noqa: F403
from tensorkit.ops.softmax import *  # noqa: F403

__all__ = [
    "empty_cache",
    "get_num_threads",
    "options",
    "set_num_threads",
    "show_config",
]
