"""The whole public interface: what these modules list in ``__all__``. All else is private."""

# ruff: noqa: F403
import tensorkit.interop as _interop  # noqa: F401 (registers its handlers)
from tensorkit._core.caches import empty_cache as empty_cache
from tensorkit._core.config import show_config as show_config
from tensorkit._core.options import options as options
from tensorkit._core.threads import get_num_threads as get_num_threads
from tensorkit._core.threads import set_num_threads as set_num_threads
from tensorkit.ops import register_lane_forms as _register_lane_forms
from tensorkit.ops.apply import *
from tensorkit.ops.conv import *
from tensorkit.ops.elementwise import *
from tensorkit.ops.filters import *
from tensorkit.ops.groups import *
from tensorkit.ops.indexing import *
from tensorkit.ops.linalg import *
from tensorkit.ops.nans import *
from tensorkit.ops.ordering import *
from tensorkit.ops.patches import *
from tensorkit.ops.pooling import *
from tensorkit.ops.reductions import *
from tensorkit.ops.scans import *
from tensorkit.ops.softmax import *
from tensorkit.ops.vectorizing import *
from tensorkit.ops.windows import *
from tensorkit.tensors import *

_register_lane_forms()
