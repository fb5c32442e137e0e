// Grad-CAM for a class, and the attention of a patch or token.

import { current, go, whole } from "../address.js";
import { call } from "../api.js";
import { card, facts, waiting } from "../cards.js";
import { button, fill, h, labelled, offer, refill } from "../dom.js";
import { count, token } from "../format.js";
import { Frame } from "../frame.js";

const GRADCAM = { name: "gradcam", label: "Grad-CAM", detail: "What a class rests on" };
const ROLLOUT = { name: "rollout", label: "Attention rollout", detail: "Through all heads and layers" };

export class Why {
  needs = "input";
  frame = new Frame("explanations", (name) => go({ at: name === GRADCAM.name ? null : name }));
  #listing = this.frame.task();
  #drawing = this.frame.task();
  #sample = h("select", { onchange: () => go({ sample: this.#sample.value, target: null, query: null }) });
  #query = h("input", { type: "number", min: 0, onchange: () => go({ query: this.#query.value }) });
  #found;

  constructor(inputs) {
    this.inputs = inputs;
    fill(this.frame.tools, labelled("Input", this.#sample), labelled("Token", this.#query));
  }

  update(state, question) {
    const { frame } = this;
    const samples = [...question.images, ...question.prompts].map((_, at) => [at, "AB"[at]]);
    const asked = { ...question, sample: Math.min(whole(state.sample) ?? 0, samples.length - 1) };
    offer(this.#sample, samples, asked.sample);
    Object.assign(this.#query, { value: state.query ?? "", disabled: !state.at });
    frame.list.select(state.at ?? GRADCAM.name);
    this.#listing.run({ ...asked, off: null }, (signal) => this.#list(asked, signal));
    if (!state.at) {
      const request = { ...asked, target: whole(state.target), width: frame.width };
      this.#drawing.run(request, (signal) => this.#gradcam(request, signal));
    } else if (this.#found) {
      const last = this.#found.names.at(-1);
      const request = { ...asked, layer: state.at, last, query: whole(state.query), width: frame.width };
      this.#drawing.run(request, (signal) => this.#attention(request, signal));
    }
  }

  async #list(asked, signal) {
    const { frame } = this;
    this.#found = null;
    this.#drawing.stop();
    frame.say(waiting(`Running ${asked.model}…`));
    frame.list.show([GRADCAM]);
    fill(frame.list.status, "Looking for attention…");
    this.#found = await call("attention/layers", asked, signal);
    const { names } = this.#found;
    const rows = names.map((name) => ({ name, label: name.replace(":attention", ""), detail: "Attention, by head" }));
    frame.list.show([GRADCAM, ...(names.length ? [ROLLOUT] : []), ...rows]);
    fill(frame.list.status, names.length ? count(names.length, "attention layer") : "This model has no attention");
    go(names.length ? {} : { at: null });
  }

  async #gradcam(request, signal) {
    this.frame.busy();
    const reply = await call("gradcam", request, signal);
    this.frame.present(reply, { array: ["gradcam", { ...request, array: true }], describe: () => "Grad-CAM" });
    this.inputs.markTarget(reply.target);
    const lines = facts([
      ["class", token(reply.label)],
      ["layer", reply.layer],
    ]);
    const advice = "Click another class above. To see what one channel adds, switch it off under Explore.";
    fill(this.frame.cards, card("Grad-CAM", lines, h("p.muted", null, advice)));
  }

  async #attention(request, signal) {
    const { patches, tokens } = this.#found;
    const ask = (query) => go({ query: whole(current().query) === query ? null : query });
    const chip = (text, at) =>
      button(token(text), () => ask(at), { class: "chip", "data-key": at, "aria-pressed": `${at === request.query}` });
    const advice = patches ? "Click a patch in any head to see where it looks." : "Pick a token to see where it looks.";
    const reset =
      request.query !== undefined && button(patches?.prefix ? "Class token" : "All tokens", () => ask(null));
    const chips = tokens && h("div.chips", null, tokens.map(chip));
    refill(this.frame.cards, card("Attention", h("p.muted", null, advice), chips, reset));
    this.frame.busy();
    const reply = await call("attention", request, signal);
    const patch = ({ x, y, tileWidth, tileHeight }) =>
      patches.prefix +
      Math.floor((y * patches.rows) / tileHeight) * patches.columns +
      Math.floor((x * patches.columns) / tileWidth);
    const isMap = patches && request.images.length > 0;
    const head = ({ channel }) => (request.layer === ROLLOUT.name ? "rollout" : `head ${channel}`);
    this.frame.present(reply, {
      array: ["attention", { ...request, array: true }],
      pick: isMap ? (tile) => ask(patch(tile)) : null,
      describe: (tile) => head(tile) + (isMap ? ` · token ${patch(tile)}` : ""),
    });
  }
}
