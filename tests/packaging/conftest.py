import sys

import pytest

from tests.packaging.installing import ROOT, environment, run


@pytest.fixture(scope="package")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "sdist": next(folder.glob("*.tar.gz")), "git": f"git+file://{ROOT}"}


@pytest.fixture(scope="package")
def installed(packages, tmp_path_factory):
    """The scripts of an environment that has the wheel."""
    return environment(tmp_path_factory.mktemp("env"), "--no-deps", packages["wheel"], borrow=True)
