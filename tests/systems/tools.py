"""The programs that scripts/install_test_tools.sh installs."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def lacking(what):
    """CI has every tool, and a skip there would hide a test."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}: run scripts/install_test_tools.sh")


def program(name):
    folders = os.pathsep.join([str(ROOT / ".tools/grpcurl/bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=folders) or lacking(name)


def python_with(name):
    folder = ROOT / ".tools" / name
    return folder / "bin/python" if (folder / "installed").exists() else lacking(name)
