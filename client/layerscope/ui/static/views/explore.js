// Every layer of one pass.

import { current, go, whole } from "../address.js";
import { call, stream } from "../api.js";
import { card, failure, statsCard, waiting } from "../cards.js";
import { button, fill, h, labelled, refill } from "../dom.js";
import { count } from "../format.js";
import { Frame } from "../frame.js";
import { cropped, lightbox, pictureView } from "../picture.js";
import { Tree } from "../tree.js";

export class Explore {
  needs = "input";
  frame = new Frame("layers", (layer) => go({ layer, channel: null }));
  #measuring = this.frame.task((error) => {
    fill(this.frame.list.status, "The pass failed");
    this.frame.fail(error);
  });
  #drawing = this.frame.task();
  #enlarging = this.frame.task((error) => fill(this.#enlarged, failure(error)));
  #enlarged = h("div.enlarged");
  #channel = h("input", { type: "number", min: 0, onchange: () => go({ channel: this.#channel.value }) });
  #tree = new Tree([]);
  #treeOf;
  #view;
  #fullView;

  constructor() {
    fill(this.frame.tools, this.frame.choices("style", "sort", "scale"), labelled("Channel", this.#channel));
  }

  update(state, question) {
    const { frame } = this;
    frame.list.select(state.layer);
    this.#measuring.run(question, (signal) => this.#measure(question, signal));
    this.#showStats();
    const options = frame.options();
    const request = { ...question, layer: state.layer };
    if (state.layer) this.#drawing.run([request, options], (signal) => this.#draw(request, options, signal));
    this.#showChannel(state, request);
  }

  async #measure(question, signal) {
    const { frame } = this;
    // An edit changes values but not rows, so the tree stays where it is.
    const of = JSON.stringify({ ...question, off: null });
    if (of !== this.#treeOf) {
      [this.#tree, this.#treeOf] = [new Tree([]), null];
      frame.list.show([]);
      frame.say(waiting(`Running ${question.model}…`));
      this.#tree = new Tree((await call("modules", question, signal)).modules);
      this.#treeOf = of;
    }
    const tree = this.#tree;
    fill(frame.list.status, "Measuring…");
    await stream("layers/stats", question, signal, ({ sample, stats, layout }) => {
      const row = tree.add(stats.name, sample ? null : stats);
      row.layout = layout;
      row.all = Object.assign(row.all ?? [], { [sample]: stats });
      frame.list.show(tree.roots);
      if (!current().layer && !stats.name.startsWith("@input")) go({ layer: stats.name });
      if (stats.name === current().layer) go({});
    });
    fill(frame.list.status, `${count(tree.size, "tensor")} · ↑ ↓ to walk`);
    // The rows may all have come after the picture, which then had no neighbours to draw ahead.
    await new Promise(requestAnimationFrame);
    const { layer } = current();
    if (tree.get(layer)) await call("layers/ahead", this.#ahead({ ...question, layer }, frame.options()), signal);
  }

  #ahead(request, options) {
    return { ...request, ...options, ahead: this.frame.list.neighbours(40, 8) };
  }

  async #draw(request, options, signal) {
    this.frame.busy();
    const reply = await call("layers/grid", this.#ahead(request, options), signal);
    this.#view = this.frame.present(reply, {
      array: ["layers/array", request],
      pick: (tile) => tile.channel >= 0 && go({ channel: tile.channel, sample: tile.sample || null }),
      value: options.style !== "pca" && this.#value(request, reply.picture),
    });
    this.#view.mark(whole(current().channel));
  }

  #value(request, { patches }) {
    return (tile, signal) => call("layers/value", { ...request, ...tile, patches }, signal);
  }

  #showStats() {
    fill(this.frame.cards, statsCard(this.#tree.get(current().layer)?.all.filter(Boolean) ?? []));
  }

  #showChannel(state, request) {
    const { frame } = this;
    const channel = state.layer ? whole(state.channel) : undefined;
    const row = this.#tree.get(state.layer);
    const channels = row?.stats?.shape[row.layout.indexOf("C")];
    Object.assign(this.#channel, {
      value: channel ?? "",
      max: channels ? channels - 1 : "",
      disabled: row && !channels,
    });
    this.#view?.mark(channel);
    if (channel === undefined) {
      this.#enlarging.stop();
      fill(this.#enlarged);
      return fill(frame.lead);
    }
    const edit = `${channel}:${state.layer}`;
    const isOff = state.off.includes(edit);
    const toggle = () => go({ off: isOff ? state.off.filter((x) => x !== edit) : [...state.off, edit] }, true);
    const close = button("✕", () => go({ channel: null }), { class: "corner quiet", "aria-label": "Close" });
    const flip = button(isOff ? "Switch on" : "Switch off", toggle, { class: "primary", "data-key": "flip" });
    const expand = button("Full size", () => this.#fullView && lightbox(this.#fullView()), { "data-key": "expand" });
    refill(frame.lead, card(`Channel ${channel}`, close, this.#enlarged, h("div.pair", null, expand, flip)));
    const options = {
      channel,
      style: request.images.length ? "overlay" : null,
      width: request.images.length ? 900 : 400,
    };
    this.#enlarging.run([request, options, state.sample], async (signal) => {
      this.#fullView = null;
      this.#enlarged.ariaBusy = "true";
      const { picture } = await call("layers/grid", { ...request, ...options }, signal).finally(() => {
        this.#enlarged.ariaBusy = "false";
      });
      const { tiles } = picture;
      this.#fullView = () => pictureView(picture, { value: this.#value(request, picture) });
      const index = Math.max(tiles.samples.indexOf(whole(state.sample) ?? 0), 0);
      const isMap =
        options.style && tiles.width < 4 * tiles.height && tiles.height < 4 * tiles.width && tiles.width > 99;
      fill(this.#enlarged, isMap ? cropped(this.#fullView(), picture, index) : this.#fullView());
    });
  }
}
