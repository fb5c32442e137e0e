"""Each flow in Chromium, against what the client or plain torch gives."""

import base64
import io
import itertools
import re
import textwrap
import threading

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

import layerscope as ls
from layerscope._seam import serve as start_server
from tests.models import tiny
from tests.ui.browsing import choose_image
from tests.ui.subjects import LABELS, MARKUP, OTHER, PHOTO, small

expect.set_options(timeout=20_000)


def picture(page, title):
    image = page.locator('.stage:not([aria-busy="true"]) img').first
    expect(image).to_have_attribute("alt", re.compile(f"^{re.escape(title)}"))
    return image


def data_of(image):
    return base64.b64decode(image.get_attribute("src").partition(",")[2])


def width_of(page):
    return int(re.search(r"width=(\d+)", page.locator(".inspector pre").inner_text())[1])


def point(image, grid, tile, across, down):
    """Where a point of a tile, given as shares of its sides, lies on the screen."""
    zoom = image.bounding_box()["width"] / grid.width
    return {"x": (tile.x + across * grid.tile_width) * zoom, "y": (tile.y + down * grid.tile_height) * zoom}


def expect_reading(page, index, array):
    expect(page.get_by_role("tooltip")).to_contain_text(f"{list(index)} = ")
    assert float(page.get_by_role("tooltip").inner_text().rpartition("= ")[2]) == pytest.approx(array[index], rel=1e-3)


def downloaded(page, name):
    with page.expect_download() as download:
        page.get_by_text(f"↓ {name}").click()
    return download.value.path().read_bytes()


def fact(page, name):
    return page.locator(".facts tr", has=page.get_by_role("rowheader", name=name, exact=True)).locator("td")


def prompt(page, slot, text):
    page.get_by_label(f"Prompt {slot}").fill(text)
    page.keyboard.press("Enter")


def test_explore_an_image(visit, scope, tmp_path, monkeypatch):
    page, net = visit(scope), scope.model("small")
    expect(page.get_by_text("Drop an image anywhere")).to_be_visible()
    choose_image(page, PHOTO)
    image = picture(page, "conv ·")
    grid = net.grids(PHOTO, "conv", width=width_of(page))["conv"]
    values = small().conv(torch.from_numpy(net.activations(PHOTO, "@input")["@input"])).detach().numpy()
    assert data_of(image) == downloaded(page, "PNG") == grid.data
    np.testing.assert_allclose(np.load(io.BytesIO(downloaded(page, "Array"))), values, atol=1e-6)
    assert float(fact(page, "std").inner_text()) == pytest.approx(values.std(), rel=1e-3)
    expect(page.locator('.row[title="conv"]')).to_contain_text("1 dead")
    expect(page.locator(".class .label")).to_have_text([each.label for each in net.predict(PHOTO).top()])
    expect(page.locator(".row .name", has_text=MARKUP)).to_be_visible()

    image.hover(position=point(image, grid, grid.tiles[2], 11.5 / 14, 3.5 / 10))
    expect_reading(page, (0, 2, 3, 11), values)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.png").write_bytes(PHOTO)
    exec(textwrap.dedent(page.locator(".inspector pre").inner_text().partition("as scope:\n")[2]), {"scope": scope})
    assert (tmp_path / "layer.png").read_bytes() == grid.data

    for name in ("block ·", "block.0 ·", "block.1 ·", "block.0#1 ·"):
        page.keyboard.press("ArrowDown")
        picture(page, name)
    page.wait_for_url(re.compile("layer=block.0%231"))
    page.reload()
    picture(page, "block.0#1 ·")
    expect(page.get_by_text("to walk")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("linear")
    expect(page.locator(".row .name")).to_have_text(["fc"])


def test_switch_a_channel_off_and_ask_why(visit, scope):
    page, net = visit(scope), scope.model("small")
    choose_image(page, PHOTO)
    image = picture(page, "conv ·")
    grid = net.grids(PHOTO, "conv", width=width_of(page))["conv"]
    image.click(position=point(image, grid, grid.tiles[1], 0.5, 0.5))
    overlay = net.grids(PHOTO, "conv", style="overlay", channels=[1], width=900)["conv"]
    assert data_of(page.locator(".enlarged img")) == overlay.data

    page.get_by_role("button", name="Switch off").click()
    module = small()
    module.conv.weight.data[1] = module.conv.bias.data[1] = 0
    chances = module(torch.from_numpy(net.activations(PHOTO, "@input")["@input"])).softmax(1)[0]
    expect(page.locator(".change")).to_have_count(3)
    expect(page.locator(".class .share")).to_have_text([f"{chances[x.id]:.1%}" for x in net.predict(PHOTO).top()])

    page.locator(".class", has_text="dog").click()
    expect(fact(page, "class")).to_have_text("dog")
    wanted = net.explain(PHOTO, target="dog", edits=[ls.zero("conv", channels=[1])], width=width_of(page))
    assert data_of(picture(page, "")) == wanted.grid.data
    assert np.array_equal(np.load(io.BytesIO(downloaded(page, "Array"))), wanted.values)
    page.go_back()
    picture(page, "conv ·")


def test_paste_and_drop_two_images_under_a_prefix(visit, scope):
    page = visit(scope, mount=lambda app: Starlette(routes=[Mount("/tools/scope", app)]), prefix="tools/scope")
    give = """(element, [kind, bytes]) => {
        const files = new DataTransfer();
        files.items.add(new File([new Uint8Array(bytes)], "x.png"));
        const options = { bubbles: true, clipboardData: files, dataTransfer: files };
        element.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
    }"""
    page.locator(".slot").evaluate(give, ["paste", list(PHOTO)])
    page.locator(".slot.spare").evaluate(give, ["drop", list(OTHER)])
    image = picture(page, "conv · Conv2d · 2×")
    both = scope.model("small").grids([PHOTO, OTHER], "conv", samples=[0, 1], width=width_of(page))
    assert data_of(image) == both["conv"].data
    expect(fact(page, "mean")).to_have_count(2)
    assert [cookie["path"] for cookie in page.context.cookies()] == ["/tools/scope"]


def test_prompts_and_their_attention(visit, scope):
    page, net, name = visit(scope, "model=gpt2"), scope.model("gpt2"), "transformer.wte"
    prompts = [f"a cat {MARKUP} sat", "the dog"]
    prompt(page, "A", prompts[0])
    prompt(page, "B", prompts[1])
    image = picture(page, f"{name} · Embedding · 2×")
    expect(page.get_by_label("Prompt A")).to_have_value(prompts[0])
    grid = net.grids(ls.text(prompts), name, samples=[0, 1], width=width_of(page))[name]
    values = net.activations(ls.text(prompts), name)[name]
    for sample in (0, 1):
        image.hover(position=point(image, grid, grid.tiles[16 * sample + 5], 0.5, 2.5 / values.shape[1]))
        expect_reading(page, (sample, 2, 5), values)

    page.get_by_role("link", name="Ask why").click()
    page.locator(".row", has_text="by head").click()
    page.locator(".chips").get_by_text("cat").click()
    expect(page.locator(".inspector pre")).to_contain_text("query=2")
    [wanted] = net.attention(ls.text(prompts[0]), query=2, width=width_of(page)).grids.values()
    assert data_of(picture(page, "")) == wanted.data


def test_patches_and_their_attention(visit, scope):
    page, net = visit(scope, "model=vit&layer=vit.layernorm"), scope.model("vit")
    choose_image(page, PHOTO)
    image = picture(page, "vit.layernorm")
    grid = net.grids(PHOTO, "vit.layernorm", width=width_of(page))["vit.layernorm"]
    image.hover(position=point(image, grid, grid.tiles[3], 0.6, 0.4))
    expect_reading(page, (0, 1 + 4 + 2, 3), net.activations(PHOTO, "vit.layernorm")["vit.layernorm"])

    page.get_by_role("link", name="Ask why").click()
    page.locator(".row", has_text="rollout").click()
    picture(page, "rollout")
    page.keyboard.press("ArrowDown")
    [grid] = net.attention(PHOTO, width=width_of(page)).grids.values()
    image = picture(page, grid.title)
    image.click(position=point(image, grid, grid.tiles[1], 0.9, 0.6))
    expect(page.locator(".inspector pre")).to_contain_text("query=12")
    assert data_of(image) == next(iter(net.attention(PHOTO, query=12, width=width_of(page)).grids.values())).data


def test_a_long_tree_keeps_few_rows_in_the_page(visit, scope):
    page = visit(scope, "model=deep")
    choose_image(page, PHOTO)
    expect(page.get_by_text("1,402 tensors")).to_be_visible()
    page.get_by_role("tree").hover()
    page.mouse.wheel(0, 100_000)
    page.locator('.row[title="1399"]').click()
    picture(page, "1399 ·")
    assert page.locator(".row").count() < 50


def test_parameters_against_a_checkpoint(visit, scope):
    page = visit(scope, "view=parameters")
    picture(page, "conv.weight")
    assert np.array_equal(np.load(io.BytesIO(downloaded(page, "Array"))), small().conv.weight.detach().numpy())
    page.get_by_label("Compare with").select_option(label="earlier.pt")
    expect(fact(page, "relative change")).to_have_text("1")
    expect(page.locator('.row[title="fc.bias"]')).to_contain_text("unchanged")
    expect(page.locator(".stage img")).to_have_count(2)


def test_live_steps_have_a_bounded_history(visit):
    module, done = small().train(), threading.Event()

    def train():
        for step in itertools.count():
            module.conv.bias.data.fill_(step)
            module(torch.zeros(2, 3, 5, 5))
            if done.wait(0.005):
                return

    trainer = threading.Thread(target=train)
    with ls.attach(module, listen="127.0.0.1:0") as attached, ls.connect(attached.address) as scope:
        trainer.start()
        try:
            page = visit(scope, "every=1")
            page.set_viewport_size({"width": 1024, "height": 600})
            expect(page.get_by_text("Last 200 steps")).to_be_visible(timeout=60_000)
            with page.expect_download() as download:
                page.get_by_text("↓ Next step's array").click()
            step = int(re.fullmatch(r"conv_step(\d+)\.npy", download.value.suggested_filename)[1])
            assert np.array_equal(np.load(download.value.path()), np.full((1, 4, 3, 3), step))
        finally:
            done.set()
            trainer.join()
        attached.close()
        expect(page.get_by_text("Training has ended")).to_be_visible()
        expect(page.get_by_text("↓ Next step's array")).to_be_hidden()
        expect(page.get_by_label("Step", exact=True)).to_have_attribute("max", "199")
        expect(page.locator('.row[title="conv.weight@grad"]')).to_be_visible()
        page.get_by_label("Step", exact=True).fill("7")
        expect(page.get_by_role("button", name="Follow")).to_be_visible()
        assert fact(page, "mean").inner_text() == page.locator(".step").inner_text().split()[0].replace(",", "")


def test_a_stored_run_needs_no_server(visit, scope, tmp_path):
    data = ([tiny.photo(seed=seed) for seed in range(6)], np.array([0, 1, 2, 0, 1, 2]))
    run = scope.model("small").evaluate(data, ls.stats(), ls.top("conv", k=3), out=tmp_path / "a", progress=False)
    page = visit(None, runs=[tmp_path])
    assert data_of(picture(page, "conv")) == run.top("conv").sheet(width=width_of(page)).data
    expect(fact(page, "accuracy")).to_have_text(f"{run.accuracy:.1%}")
    with torch.no_grad():
        x = torch.from_numpy(scope.model("small").activations(data[0], "@input")["@input"])
        peaks, guesses = small().conv(x).amax((2, 3)).T.topk(3), small()(x).argmax(1).tolist()
    top = np.load(io.BytesIO(downloaded(page, "Array")))
    np.testing.assert_allclose(top["scores"][:3], peaks.values[:3], atol=1e-5)
    assert top["ids"].tolist() == [*peaks.indices[:3].numpy().astype(str).tolist(), [""] * 3]
    page.get_by_label("Channel", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Channel 1").locator("th")).to_have_text([str(hit.id) for hit in run.top("conv")[1]])
    page.locator('.row[title="fc"]').click()
    expect(page.locator(".stage .histogram")).to_be_visible()
    page.get_by_text("Confusion matrix").click()
    expect(page.locator(".inspector pre")).to_contain_text("run.confusion")
    matrix = np.load(io.BytesIO(downloaded(page, "Array")))
    assert matrix["counts"].tolist() == [[guesses[true::3].count(each) for each in range(3)] for true in range(3)]
    assert matrix["labels"].tolist() == LABELS


def test_empty_and_error_states_say_what_to_do(visit, scope):
    page = visit(scope, "view=live")
    expect(page.locator(".notice")).to_contain_text("ls.attach(model)")
    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".notice")).to_contain_text("--runs")
    page.get_by_role("link", name="Explore").click()
    choose_image(page, b"no image")
    with pytest.raises(ls.InvalidInput) as refusal:
        scope.model("small").predict([b"no image"])
    for place in (".stage", ".inputs"):
        expect(page.locator(place).get_by_role("alert")).to_contain_text(str(refusal.value)[1:])
    assert all("status of 400" in error for error in page.errors)
    page.errors.clear()
    choose_image(page, PHOTO, "Input A", exact=True)
    picture(page, "conv ·")

    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")


def test_a_model_that_loads_late_is_marked_untrained(visit):
    random = {"spec": "lenet", "weights": "none"}
    server = start_server({"trained": "lenet", "first": random, "second": random}, listen="127.0.0.1:0", lazy=True)
    try:
        with ls.connect(server.address) as scope:
            page = visit(scope, "model=first")
            expect(page.get_by_role("button", name="Add an image")).to_be_visible()
            assert {each.state for each in scope.models()} == {"unloaded"}
            choose_image(page, PHOTO)
            expect(badges := page.locator("#facts .badge")).to_have_text(["untrained"])
            expect(page.locator("button.class")).to_have_count(5)
            page.goto(page.url.partition("#")[0] + "#model=trained&view=parameters&against=model:second")
            expect(badges).to_have_text(["second is untrained"])
            page.close()
    finally:
        server.stop()


def test_only_parameters_are_offered_gradients(visit):
    module = small()
    module.register_buffer("scale", torch.ones(2))
    module.conv.register_buffer("mask", torch.ones(2))
    with ls.attach(module, listen="127.0.0.1:0") as attached, ls.connect(attached.address) as scope:
        page = visit(scope)
        expect(page.locator('.row[title="fc.bias@grad"]')).to_be_visible()
        titles = set(page.locator(".row").evaluate_all("rows => rows.map((row) => row.title)"))
        page.close()
    assert {"scale", "conv.mask"} <= titles
    assert {each for each in titles if "@grad" in each} == {f"{name}@grad" for name, _ in module.named_parameters()}
