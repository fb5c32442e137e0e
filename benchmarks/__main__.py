"""`make bench`: each row times layerscope, its peers and the floor in turn, after checking that they agree."""

import argparse
import os
import pkgutil
import platform
from importlib import import_module
from importlib.metadata import version

from benchmarks import rows

names = [module.name for module in pkgutil.iter_modules(rows.__path__)]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(names)}; by default, all")
chosen = parser.parse_args().rows or names
if unknown := set(chosen) - set(names):
    parser.error(f"no row {', '.join(unknown)}; choose from {', '.join(names)}")

libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "grpcio", "numpy"))
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
# The figures are those of a client on another machine, except where a row says "shared memory".
os.environ["LAYERSCOPE_SHARED_MEMORY"] = "0"
for name in chosen:
    import_module(f"benchmarks.rows.{name}").run()
