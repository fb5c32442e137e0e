// A stored evaluation: statistics over its data set, and each channel's top samples.

import { go, whole } from "../address.js";
import { call } from "../api.js";
import { card, facts, notice, pythonCard, statsCard, waiting } from "../cards.js";
import { histogram } from "../charts.js";
import { button, fill, h, labelled, offer, refill } from "../dom.js";
import { count, number, percent } from "../format.js";
import { Frame } from "../frame.js";
import { detail } from "../tree.js";

const CONFUSION = "@confusion";

export class Runs {
  frame = new Frame("layers", (stored) => go({ stored, unit: null, start: null }));
  #listing = this.frame.task();
  #reading = this.frame.task();
  #drawing = this.frame.task();
  #select = h("select", {
    onchange: () => go({ run: this.#select.value, stored: null, unit: null, start: null }, true),
  });
  #channel = h("input", { type: "number", min: 0, onchange: () => go({ unit: this.#channel.value }) });
  #pages = h("div.tools");
  #names;
  #run;

  constructor() {
    fill(this.frame.tools, labelled("Run", this.#select), labelled("Channel", this.#channel), this.#pages);
  }

  update(state) {
    const { frame } = this;
    this.#listing.run(null, async (signal) => {
      this.#names = (await call("runs", null, signal)).runs;
      go({});
    });
    frame.element.classList.toggle("bare", !this.#names?.length);
    if (!this.#names) return frame.say(waiting("Looking for runs…"));
    if (!this.#names.length) {
      const code = "$ layerscope evaluate MODEL photos/ -o runs/a --stats '*' --top LAYER\n$ layerscope ui --runs runs";
      const advice = "Evaluate a model over a data set, and name the folder when you start the viewer.";
      return frame.say(notice("No stored runs", advice, h("pre", null, code)));
    }
    const run = state.run ?? this.#names[0];
    offer(
      this.#select,
      this.#names.map((name) => [name, name]),
      run,
    );
    this.#reading.run(run, (signal) => this.#read(run, signal));
    if (this.#run) this.#show(state, run);
  }

  async #read(run, signal) {
    this.#run = null;
    this.#drawing.stop();
    this.frame.say(waiting("Reading the run…"));
    const found = await call("runs/describe", { run }, signal);
    const rows = found.layers.map((each) => ({
      ...each,
      detail: detail(each, each.stats),
      badge: each.ranked && "top",
    }));
    if (found.accuracy != null)
      rows.unshift({ name: CONFUSION, label: "Confusion matrix", detail: "true × predicted" });
    this.#run = { ...found, rows };
    this.frame.list.show(rows);
    fill(this.frame.list.status, count(found.layers.length, "layer"));
    go({});
  }

  #show(state, run) {
    const { frame } = this;
    const { rows, python } = this.#run;
    const row = rows.find(({ name }) => name === state.stored) ?? rows.find(({ ranked }) => ranked) ?? rows[0];
    frame.list.select(row?.name);
    fill(frame.cards, runCard(this.#run), statsCard(row?.stats ? [row.stats] : []));
    const request = {
      run,
      layer: row?.name,
      channel: whole(state.unit),
      start: whole(state.start),
      width: frame.width,
    };
    Object.assign(this.#channel, { value: request.channel ?? "", disabled: !row?.ranked });
    this.#drawing.run(request, async (signal) => {
      fill(frame.lead);
      if (!row?.ranked) fill(this.#pages);
      if (row?.name === CONFUSION) return this.#confusion(request, signal);
      if (row?.ranked) return this.#top(request, signal);
      const advice = "To see each channel's top samples, evaluate with --top and this layer's name.";
      frame.say(row ? notice(row.name, histogram(row.stats), advice) : notice("This run has no statistics", advice));
      fill(frame.python, pythonCard(python));
    });
  }

  async #confusion(request, signal) {
    this.frame.present(await call("runs/confusion", request, signal), { array: ["runs/confusion/arrays", request] });
  }

  async #top(request, signal) {
    this.frame.busy();
    const reply = await call("runs/top", request, signal);
    const { channels, page, hits } = reply;
    const { start } = request;
    const turn = (label, to, disabled) =>
      button(label, () => go({ start: to, unit: null }), { disabled, "data-key": label });
    this.frame.present(reply, { array: ["runs/top/arrays", request] });
    refill(
      this.#pages,
      turn("Strongest", null, start === undefined && request.channel === undefined),
      turn("Previous", Math.max(start - page, 0), !start),
      turn(start === undefined ? "In order" : "Next", (start ?? -page) + page, start + page >= channels),
    );
    const lines = hits.map(({ id, score }) => [id, number(score)]);
    fill(this.frame.lead, lines.length > 0 && card(`Channel ${request.channel}`, facts(lines)));
  }
}

function runCard({ model, untrained, samples, complete, unreadable, accuracy }) {
  const lines = [
    ["model", model + (untrained ? " (untrained)" : "")],
    ["samples", samples.toLocaleString("en") + (complete ? "" : ", unfinished")],
    unreadable > 0 && ["unreadable", unreadable],
    accuracy != null && ["accuracy", percent(accuracy)],
  ];
  return card("Run", facts(lines.filter(Boolean)));
}
