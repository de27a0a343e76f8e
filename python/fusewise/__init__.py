"""Write the formula; get one pass over memory and the same bits on every CPU and GPU."""

import copyreg as _copyreg
import importlib as _importlib
import math as _math
import types as _types

from fusewise import _core, _creation, _libraries, _standard
from fusewise import random as random
from fusewise._core import *  # noqa: F403 (The catalogue decides which names there are.)
from fusewise._creation import asarray as asarray
from fusewise._creation import from_dlpack as from_dlpack
from fusewise._fuse import Fused as Fused
from fusewise._fuse import fuse as fuse
from fusewise._standard import broadcast_arrays as broadcast_arrays
from fusewise._standard import isdtype as isdtype
from fusewise._standard import unstack as unstack
from fusewise._streams import use_stream as use_stream
from fusewise._typing import Allocator as Allocator

__version__: str = _core._version
__array_api_version__ = _standard.VERSIONS[-1]
__array_namespace_info__ = _standard.NamespaceInfo

bool = _core.bool_
e, inf, nan, pi = _math.e, _math.inf, _math.nan, _math.pi
newaxis = None
globals().update(_standard.inspectable_functions())

# Compiled functions pickle by name, as Python's own do, so that they can be sent to workers.
_copyreg.pickle(type(_core.exp), lambda function: function.__qualname__)

_core.Expr.__copy__ = _creation.copy_array  # type: ignore[attr-defined]

# torch asks this before it runs an operator, which lets `torch_tensor += expr` write.
_core.Expr.__torch_function__ = classmethod(_libraries.torch_function)  # type: ignore[attr-defined]


def __getattr__(name: str) -> _types.ModuleType:
    """`fusewise.torch` imports PyTorch, so it waits until it is asked for."""
    if name != "torch":
        raise AttributeError(f"module 'fusewise' has no attribute {name!r}")
    return _importlib.import_module("fusewise.torch")
