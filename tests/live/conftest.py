from contextlib import ExitStack

import pytest

import layerscope as ls


@pytest.fixture
def attach():
    """Attaches a module until the test ends, and returns the script's handle and a client's."""
    with ExitStack() as stack:

        def attach(model, **options):
            handle = stack.enter_context(ls.attach(model, name="net", listen="127.0.0.1:0", **options))
            return handle, stack.enter_context(ls.connect(handle.address)).model("net")

        yield attach
