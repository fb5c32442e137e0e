"""The viewer in Chromium: the first picture, a step to the next layer, and scrolling a long tree."""

import io
import statistics
import time

import numpy as np
from PIL import Image
from skimage.data import chelsea

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import note, race
from layerscope.ui import create_app
from tests.ui import browsing

# Each is timed in the page, from the user's action to the frame after the new picture is decoded.
_UNTIL_PICTURE = """async (file) => {
    const stage = document.querySelector(".stage");
    const shown = new Promise((resolve) => {
        const observer = new MutationObserver(() => {
            const image = stage.querySelector("img");
            if (image) resolve(image), observer.disconnect();
        });
        observer.observe(stage, { childList: true });
    });
    const clipboardData = new DataTransfer();
    if (file) clipboardData.items.add(new File([new Uint8Array(file)], "photo.jpg"));
    const start = performance.now();
    const options = { bubbles: true, clipboardData, key: "ArrowDown" };
    stage.dispatchEvent(file ? new ClipboardEvent("paste", options) : new KeyboardEvent("keydown", options));
    await (await shown).decode();
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""
_SCROLL = """async () => {
    const rows = document.querySelector(".rows"), gaps = [];
    for (let last = await new Promise(requestAnimationFrame); gaps.length < 180; last += gaps.at(-1)) {
        rows.scrollTop += 120;
        gaps.push((await new Promise(requestAnimationFrame)) - last);
    }
    return gaps;
}"""
_STEPS, _PAUSE_SECONDS = 50, 0.1


def _photo(shift: int) -> list[int]:
    """A different file each time, so that nothing comes from the viewer's cache."""
    Image.fromarray(np.roll(chelsea(), shift, 1)).save(file := io.BytesIO(), "JPEG")
    return list(file.getvalue())


def _report(what: str, milliseconds: list[float]) -> None:
    note(what, f"{statistics.median(milliseconds):.0f} ms")
    note("  the slowest", f"{max(milliseconds):.0f} ms")


def run() -> None:
    if not browsing.CHROMIUM:
        print("\nThe viewer: skipped, since chromium is not on PATH")
        return
    local, x = models.resnet50(), inputs.images(1)
    with (
        processes.layerscope(models.spec("resnet50"), models.spec("deep"), "--image-size", "224,224") as server,
        ls.connect(server.address) as scope,
        browsing.hosted(app := create_app(scope)) as address,
        browsing.chromium() as browser,
    ):
        page = browser.new_page(viewport={"width": 1440, "height": 900})

        def first_picture(model: str, shift: int) -> float:
            page.goto("about:blank")
            page.goto(f"{address}?token={app.token}#model={model}")
            page.get_by_text("Drop an image anywhere").wait_for()
            milliseconds = page.evaluate(_UNTIL_PICTURE, _photo(shift))
            page.get_by_text("to walk").wait_for(timeout=60_000)
            time.sleep(1.5)  # The user looks, and the viewer draws ahead.
            return milliseconds

        race("The viewer on ResNet-50", {"a bare pass": lambda: models.bare_pass(local, x)}, 5)
        _report("the first picture of a pasted image", [first_picture("resnet50", shift) for shift in range(4)][1:])
        steps = []
        for _ in range(_STEPS):
            steps.append(page.evaluate(_UNTIL_PICTURE, None))
            time.sleep(_PAUSE_SECONDS)
        _report(f"the next layer, {_STEPS} times in a row", steps)
        first_picture("deep", 0)
        _report("a frame while scrolling 1,408 modules", page.evaluate(_SCROLL))
