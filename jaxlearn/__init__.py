"""Economic models of learning on JAX. The public names are listed in `__init__.pyi`."""

import os
import sys

import lazy_loader

# Turn on float64 without importing JAX, so that `jaxlearn --help` answers at once.
if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
