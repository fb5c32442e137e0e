// The strip across the top: up to two inputs, each with its prediction.

import { current, go } from "./address.js";
import { call, Latest } from "./api.js";
import { notice } from "./cards.js";
import { button, fill, h, refill } from "./dom.js";
import { percent, sentence, token } from "./format.js";
import { questionOf, switchedOff, takes } from "./question.js";

const MOST_BYTES = 32 << 20;

export class Inputs {
  #slots = h("div.slots");
  #edits = h("div.edits");
  #problem = h("p.problem", { role: "alert" });
  #classes = [h("div.classes"), h("div.classes")];
  #predicting = new Latest((error) => this.#complain(error));
  #drawn;
  #chosen;
  element = h("section.inputs", { "aria-label": "Inputs" }, this.#slots, this.#edits, this.#problem);

  constructor() {
    const shown = () => this.element.isConnected && takes(this.model).images;
    addEventListener("dragover", (event) => shown() && event.preventDefault());
    addEventListener("drop", (event) => {
      if (!shown()) return;
      event.preventDefault();
      this.#take(event.dataTransfer.files, Number(event.target.closest?.("[data-slot]")?.dataset.slot ?? 0));
    });
    addEventListener("paste", (event) => shown() && this.#take(event.clipboardData.files, 0));
  }

  /** What to show in the picture's place while there is no input. */
  invitation() {
    const { images } = takes(this.model);
    return images
      ? notice(
          "Drop an image anywhere",
          "Or paste one. The prediction and every layer appear as the model runs.",
          button("Choose an image", () => this.#choose(0), { class: "primary" }),
        )
      : notice("Type a prompt", "Enter runs it. The prediction and every layer appear as the model runs.");
  }

  update(state, model) {
    this.model = model;
    const question = questionOf(state, model);
    const key = JSON.stringify([model.name, model.state, question?.images, question?.prompts]);
    if (key !== this.#drawn) this.#drawSlots(question);
    this.#drawn = key;
    const chip = (text) => {
      const { layer, channel } = switchedOff(text);
      const restore = () => go({ off: state.off.filter((each) => each !== text) }, true);
      return button(`${layer} · ${channel} ✕`, restore, { class: "chip", title: "Switch it on again" });
    };
    fill(this.#edits, state.off.length > 0 && [h("span.muted", null, "Switched off"), state.off.map(chip)]);
    this.#predicting.run([question, model.state], async (signal) => {
      fill(this.#problem);
      for (const element of this.#classes) element.ariaBusy = "true";
      if (!question) return;
      // The first picture should not have to share the server with this pass.
      await new Promise((resolve) => {
        addEventListener("picture", resolve, { once: true });
        setTimeout(resolve, 500);
      });
      const { samples } = await call("predict", question, signal);
      for (const [sample, classes] of samples.entries()) this.#drawClasses(classes, sample);
    });
    this.markTarget();
  }

  #complain(error) {
    fill(this.#problem, sentence(error.message));
  }

  async #take(files, slot) {
    try {
      const images = [...current().images];
      for (const [at, file] of [...files].slice(0, 2 - slot).entries()) {
        if (file.size > MOST_BYTES) throw new Error("the viewer takes at most 32 MiB an image; choose a smaller one");
        images[slot + at] = (await call("images", file)).image;
      }
      if (files.length) go({ images: images.filter(Boolean), target: null, query: null }, true);
    } catch (error) {
      this.#complain(error);
    }
  }

  #choose(slot) {
    const input = h("input", { type: "file", accept: "image/*", onchange: () => this.#take(input.files, slot) });
    input.click();
  }

  #drawSlots(question) {
    const kinds = takes(this.model);
    const given = question ? [...question.images, ...question.prompts] : [];
    const list = question?.images.length ? "images" : "prompts";
    const slot = (at) => {
      const image = kinds.images && !question?.prompts.length && this.#image(at, given[at]);
      const prompt = kinds.prompts && !question?.images.length && this.#prompt(at, given);
      const remove = () => go({ [list]: given.toSpliced(at, 1), sample: null, target: null, query: null }, true);
      return h(
        given[at] || !at ? "div.slot" : "div.slot.spare",
        { "data-slot": at },
        image,
        prompt,
        given[at] && fill(this.#classes[at]),
        given[at] && button("✕", remove, { class: "quiet", "aria-label": `Remove input ${"AB"[at]}` }),
      );
    };
    refill(this.#slots, slot(0), given.length > 0 && slot(1));
  }

  #image(at, key) {
    const content = key
      ? h("img", { src: `api/images/${encodeURIComponent(key)}`, alt: `Input ${"AB"[at]}` })
      : `+ ${at ? "Compare with another" : "Add an image"}`;
    const title = key && "Replace this image";
    return button(content, () => this.#choose(at), { class: key ? "thumb" : "drop", title, "data-key": `image${at}` });
  }

  #prompt(at, given) {
    const run = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      const prompts = Object.assign([...given], { [at]: event.target.value }).filter(Boolean);
      event.target.blur(); // The arrow keys now walk the layers.
      go({ prompts, sample: null, target: null, query: null }, true);
    };
    const placeholder = at ? "Compare with another prompt" : "Type a prompt, then Enter";
    return h(
      "textarea",
      { placeholder, "aria-label": `Prompt ${"AB"[at]}`, maxlength: 20_000, onkeydown: run },
      given[at],
    );
  }

  #drawClasses(classes, sample) {
    const row = ({ id, label, probability, before }) => {
      const change = before == null ? null : (probability - before) * 100;
      const bar = (kind, share) => h(kind, { style: { width: percent(share) } });
      return h(
        "button.class",
        {
          type: "button",
          title: `Why ${label}?`,
          "data-key": `${sample}:${id}`,
          onclick: () => go({ view: "why", at: null, target: id, sample }, true),
        },
        h("span.label", null, token(label)),
        h("span.bar", null, before != null && bar("span.before", before), bar("span.now", probability)),
        h("span.share", null, percent(probability)),
        change != null && h("span.change", null, `${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(1)}`),
      );
    };
    this.#classes[sample].ariaBusy = "false";
    refill(this.#classes[sample], classes.length ? classes.map(row) : h("p.muted", null, "This model has no classes."));
    this.markTarget();
  }

  /** With no class picked, the server has chosen one. */
  markTarget(chosen) {
    this.#chosen = chosen ?? this.#chosen;
    const { view, at, target = this.#chosen, sample } = current();
    for (const row of this.element.querySelectorAll(".class")) {
      row.ariaPressed = String(view === "why" && !at && row.dataset.key === `${sample ?? 0}:${target}`);
    }
  }
}
