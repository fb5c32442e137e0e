// One tensor of a model as it trains.

import { current, go, whole } from "../address.js";
import { call, stream } from "../api.js";
import { card, notice, statsCard, waiting } from "../cards.js";
import { trend } from "../charts.js";
import { button, fill, h, labelled } from "../dom.js";
import { count, shape } from "../format.js";
import { Frame } from "../frame.js";
import { History } from "../history.js";
import { Tree } from "../tree.js";

export class Live {
  needs = "model";
  frame = new Frame("layers", (watch) => go({ watch }));
  #listing = this.frame.task();
  #watching = this.frame.task((error) => {
    if (!this.#history.steps.length) return this.frame.fail(error);
    fill(this.frame.list.status, `The watch ended: ${error.message}`);
  });
  #history = new History();
  #held = null;
  #python;
  #request;
  #shown;
  #pending;
  #every = h("input", { type: "number", min: 1, onchange: () => go({ every: this.#every.value }) });
  #slider = h("input", { type: "range", min: 0, oninput: () => this.#hold(this.#history.steps[this.#slider.value]) });
  #step = h("output.step");
  #follow = button("Pause", () => this.#hold(this.#held ? null : this.#history.steps.at(-1)));

  constructor() {
    const slider = labelled("Step", this.#slider);
    slider.classList.add("grow");
    fill(this.frame.tools, labelled("Every", this.#every), slider, this.#step, this.#follow);
  }

  update(state, model) {
    const { frame } = this;
    frame.element.classList.toggle("bare", model.state !== "attached");
    if (model.state !== "attached") {
      frame.stop();
      const code = h("pre", null, "ls.attach(model)\n\n$ layerscope ui --server 127.0.0.1:50051");
      const advice = "Add one line to your training script, and point the viewer at it.";
      return frame.say(notice(`${model.name} is not training`, advice, code));
    }
    const every = whole(state.every) || 10;
    this.#every.value = every;
    frame.list.select(state.watch);
    this.#listing.run(model.name, (signal) => this.#list(model, signal));
    if (!state.watch) return;
    // The width is no part of the key, since a new watch starts its history afresh.
    const request = { model: model.name, layer: state.watch, every };
    this.#watching.run(request, (signal) => this.#watch({ ...request, width: frame.width }, signal));
  }

  async #list({ name: model, buffers }, signal) {
    const { modules } = await call("modules", { model }, signal);
    const tree = new Tree(modules);
    const parents = new Set(modules.map(({ name }) => name.slice(0, Math.max(name.lastIndexOf("."), 0))));
    const leaves = modules.filter(({ name }) => !parents.has(name));
    for (const { name } of leaves) tree.add(name);
    this.frame.list.show(tree.roots);
    if (!current().watch) go({ watch: leaves[0]?.name ?? "@output" });
    await stream("parameters/stats", { source: `model:${model}` }, signal, ({ stats }) => {
      tree.add(stats.name).detail = `${shape(stats.shape)} · ${stats.dtype}`;
      if (!buffers.includes(stats.name)) tree.add(`${stats.name}@grad`).detail = "gradient";
      this.frame.list.show(tree.roots);
    });
  }

  async #watch(request, signal) {
    const { frame } = this;
    this.#history = new History();
    this.#request = request;
    this.#hold(null);
    fill(frame.cards);
    frame.say(waiting("Waiting for the next step. If none comes, lower Every or pick another layer."));
    fill(frame.list.status, "Watching");
    await stream("watch", request, signal, (step) => {
      if (step.python) this.#python = step.python;
      else this.#history.add(step);
      cancelAnimationFrame(this.#pending);
      this.#pending = requestAnimationFrame(() => this.#draw());
    });
    fill(frame.list.status, "Training has ended");
    this.#request = this.#shown = null;
    this.#draw();
    if (!this.#history.steps.length) frame.say(notice("Training has ended", "Start the script again, and reload."));
  }

  #hold(step) {
    this.#held = step;
    this.#follow.textContent = step ? "Follow" : "Pause";
    this.#draw();
  }

  #present({ picture, layout }) {
    const array = this.#request && ["watch/array", { ...this.#request, sample: layout.includes("N") ? 0 : null }];
    this.frame.present({ picture, python: this.#python }, { array, arrayLabel: "↓ Next step's array" });
  }

  #draw() {
    const { steps } = this.#history;
    const step = this.#held ?? steps.at(-1);
    Object.assign(this.#slider, { max: steps.length - 1, value: Math.max(steps.indexOf(step), 0), disabled: !step });
    fill(this.#step, step && `${step.index.toLocaleString("en")} · ${step.training ? "train" : "eval"}`);
    if (!step) return;
    if (step !== this.#shown) this.#present(step);
    this.#shown = step;
    const { skipped } = steps.at(-1);
    const trends = card(
      `Last ${count(steps.length, "step")}`,
      ["mean", "std", "max"].map((field) => trend(steps, field, step)),
      skipped > 0 && h("p.muted", null, `${count(skipped, "step")} skipped, so that training never waits.`),
      step.scaled && step.stats.name.endsWith("@grad") && h("span.badge", null, "may carry a loss scale"),
    );
    fill(this.frame.cards, trends, statsCard([step.stats]));
  }
}
