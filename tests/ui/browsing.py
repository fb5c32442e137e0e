"""The viewer on a port of its own, and Chromium to look at it."""

import shutil
import threading
from contextlib import contextmanager

import uvicorn

from layerscope.addresses import Address
from layerscope.ui.hosting import bind

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def hosted(app):
    """Gives its address, which ends in a slash."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=2))
    with bind(Address("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server", "--no-pings"]
    offline.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=offline) as browser:
        yield browser


def choose_image(page, data, button="Add an image", exact=False):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name=button, exact=exact).click()
    chooser.value.set_files({"name": "photo.png", "mimeType": "image/png", "buffer": data})
