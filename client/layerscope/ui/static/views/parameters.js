// The weights of a model or checkpoint, and how they differ from another's.

import { current, go } from "../address.js";
import { call, stream } from "../api.js";
import { card, facts, notice, statsCard, waiting } from "../cards.js";
import { fill, h, labelled, offer } from "../dom.js";
import { count, number, shape } from "../format.js";
import { Frame } from "../frame.js";
import { pictureView } from "../picture.js";

export class Parameters {
  frame = new Frame("parameters", (key) => go({ key }));
  #listing = this.frame.task();
  #measuring = this.frame.task();
  #drawing = this.frame.task();
  #source = h("select", { onchange: () => go({ source: this.#source.value, key: null }, true) });
  #against = h("select", { onchange: () => go({ against: this.#against.value }, true) });
  #checkpoints;
  #rows = new Map();

  constructor() {
    const sources = [labelled("Weights", this.#source), labelled("Compare with", this.#against)];
    fill(this.frame.tools, sources, this.frame.choices("sort"));
  }

  update(state, model, models) {
    const { frame } = this;
    this.#listing.run(null, async (signal) => {
      this.#checkpoints = (await call("checkpoints", null, signal)).checkpoints;
      go({});
    });
    const sources = [
      ...models.map(({ name }) => [`model:${name}`, name]),
      ...(this.#checkpoints ?? []).map((path) => [`checkpoint:${path}`, path]),
    ];
    const source = state.source ?? (model ? `model:${model.name}` : sources[0]?.[0]);
    frame.element.classList.toggle("bare", !source);
    if (!source)
      return frame.say(notice("No weights to show", "Start the viewer with a model, or with --checkpoints."));
    const { against, key } = state;
    const others = sources.filter(([value]) => value !== source);
    offer(this.#source, sources, source);
    offer(this.#against, [["", others.length ? "Nothing" : "Add --checkpoints DIR"], ...others], against);
    frame.list.select(key);
    this.#measuring.run([source, against], (signal) => this.#measure(source, against, signal));
    const row = this.#rows.get(key);
    fill(frame.cards, row?.change && changeCard(row.change), statsCard(row?.stats ? [row.stats] : []));
    // A comparison has to say first which side holds the key.
    if (!key || (against && !row?.change)) return;
    const request = { source, against, layer: key, ...frame.options() };
    this.#drawing.run(request, (signal) => this.#draw(request, row?.change, signal));
  }

  async #measure(source, against, signal) {
    const { frame } = this;
    const rows = new Map();
    this.#rows = rows;
    this.#drawing.stop();
    frame.say(waiting("Reading the weights…"));
    fill(frame.list.status, "Measuring…");
    await stream("parameters/stats", { source }, signal, ({ stats }) => {
      rows.set(stats.name, { name: stats.name, stats, detail: `${shape(stats.shape)} · ${stats.dtype}` });
      frame.list.show([...rows.values()]);
      if (!current().key || stats.name === current().key) go({ key: stats.name });
    });
    if (!rows.size) frame.say(notice("These weights hold no tensors", "Pick another model or checkpoint."));
    let status = count(rows.size, "tensor");
    if (against) {
      const { changes, tally } = await call("parameters/diff", { source, against }, signal);
      for (const change of changes) {
        const { name, relative } = change;
        const badge =
          change.status === "changed" ? `Δ ${number(relative ?? Number.POSITIVE_INFINITY, 2)}` : change.status;
        rows.set(name, { name, detail: shape(change.after ?? change.before), ...rows.get(name), change, badge });
      }
      status = tally;
    }
    frame.list.show([...rows.values()]);
    fill(frame.list.status, status);
    go({});
  }

  async #draw(request, change, signal) {
    const { frame } = this;
    const sides = [(!change || change.after) && request.source, change?.before && request.against].filter(Boolean);
    frame.busy();
    const replies = await Promise.all(sides.map((source) => call("parameters/grid", { ...request, source }, signal)));
    const view = frame.present(replies[0], { array: ["parameters/array", { ...request, source: sides[0] }] });
    if (!change) return;
    const views = [view, ...replies.slice(1).map(({ picture }) => pictureView(picture))];
    fill(
      frame.stage,
      sides.map((side, at) => [h("h2", null, side.replace(":", " ")), views[at]]),
    );
  }
}

function changeCard({ status, relative, cosine }) {
  return card(
    "Comparison",
    facts([
      ["status", status],
      ["relative change", status === "changed" && relative == null ? "Inf" : number(relative)],
      ["cosine", number(cosine, 6)],
    ]),
  );
}
