// Shows a picture from the server, and tells which of its tiles the pointer is on.

import { Latest } from "./api.js";
import { button, h } from "./dom.js";
import { number, token } from "./format.js";

const heightOf = (tiles, index) => tiles.heights[index] ?? tiles.height;

function tileAt(image, { width, tiles }, event) {
  const box = image.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top].map((at) => Math.floor((at * width) / box.width));
  const within = (at, start, length) => at >= start && at < start + length;
  const holds = (left, i) => within(x, left, tiles.width) && within(y, tiles.y[i], heightOf(tiles, i));
  const index = tiles.x.findLastIndex(holds);
  if (index < 0) return null;
  return {
    index,
    sample: tiles.samples[index],
    channel: tiles.channels[index],
    x: x - tiles.x[index],
    y: y - tiles.y[index],
    tileWidth: tiles.width,
    tileHeight: heightOf(tiles, index),
  };
}

function frame(element, { width, height, tiles }, index) {
  const share = (pixels, whole) => `${(100 * pixels) / whole}%`;
  Object.assign(element.style, {
    left: share(tiles.x[index], width),
    top: share(tiles.y[index], height),
    width: share(tiles.width, width),
    height: share(heightOf(tiles, index), height),
  });
  return element;
}

/**
 * `pick(tile)` takes clicks, `value(tile, signal)` fetches what lies under the pointer, and `describe(tile)` replaces
 * the tooltip's first line. The result's `mark(channel)` frames that channel's tiles.
 */
export function pictureView(picture, { pick, value, describe } = {}) {
  const { tiles } = picture;
  const image = h("img", { src: picture.src, width: picture.width, height: picture.height, alt: picture.title });
  const [heading, reading] = [h("strong"), h("span")];
  const tip = h("div.tip", { hidden: true, role: "tooltip" }, heading, reading);
  const [hover, marks] = [h("div.tile", { hidden: true }), h("div")];
  const lookup = new Latest(() => {});
  let hovered;

  function move(event) {
    const tile = event.type === "pointermove" ? tileAt(image, picture, event) : null;
    tip.hidden = hover.hidden = !tile;
    image.classList.toggle("pickable", Boolean(tile && pick));
    if (!tile) return lookup.stop();
    const { index, channel } = tile;
    frame(hover, picture, index);
    const named = channel < 0 ? "all channels" : `channel ${channel}${tiles.dead[index] ? " · dead" : ""}`;
    heading.textContent = describe?.(tile) ?? named;
    if (hovered !== index) reading.textContent = `${number(tiles.low[index])} to ${number(tiles.high[index])}`;
    hovered = index;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 8)}px`;
    if (!value || channel < 0) return;
    lookup.run(tile, async (signal) => {
      const cell = await value(tile, signal);
      if (!cell.index) return;
      reading.textContent = `${cell.token ? `${token(cell.token)} ` : ""}[${cell.index.join(", ")}] = ${number(cell.value)}`;
    });
  }

  image.addEventListener("pointermove", move);
  image.addEventListener("pointerleave", move);
  image.addEventListener("click", (event) => {
    const tile = tileAt(image, picture, event);
    if (tile) pick?.(tile);
  });
  const element = h("div.picture", null, h("div.paper", null, image, marks, hover), tip);
  element.mark = (channel) => {
    const indices = tiles.channels.flatMap((each, index) => (each === channel ? [index] : []));
    marks.replaceChildren(...indices.map((index) => frame(h("div.tile.marked"), picture, index)));
  };
  return element;
}

/** Shows one tile of a picture's view, as wide as there is room. */
export function cropped(view, { width, tiles }, index) {
  Object.assign(view.querySelector(".paper").style, {
    width: `${(100 * width) / tiles.width}%`,
    left: `${(-100 * tiles.x[index]) / tiles.width}%`,
    top: `${(-100 * tiles.y[index]) / tiles.height}%`,
  });
  return h("div.cropped", { style: { aspectRatio: `${tiles.width} / ${tiles.height}` } }, view);
}

/** Opens a view over the whole page. */
export function lightbox(view) {
  const dialog = h("dialog", { onclose: () => dialog.remove(), onkeydown: (event) => event.stopPropagation() }, view);
  dialog.append(button("Close", () => dialog.close()));
  document.body.append(dialog);
  dialog.showModal();
}
