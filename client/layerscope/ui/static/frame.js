// What every view is made of: a list, a stage under a toolbar, and cards.

import { announce, current, go } from "./address.js";
import { download, Latest } from "./api.js";
import { failure, pythonCard } from "./cards.js";
import { button, fill, h, labelled, offer } from "./dom.js";
import { List } from "./list.js";
import { pictureView } from "./picture.js";

const CHOICES = {
  style: ["Style", { "": "Channels", overlay: "Overlay", pca: "PCA" }],
  sort: ["Sort", { "": "Index", energy: "Energy", max: "Max", std: "Std" }],
  scale: ["Scale", { "": "Layer", channel: "Channel" }],
};

export class Frame {
  #tasks = [];
  #choices = new Map();
  // These two stay in the page, since a button that is replaced between press and release loses its click.
  #savePicture = h("a.button", { title: "Download the picture" }, "↓ PNG");
  #saveArray = button("", () => download(...this.#array).catch((error) => this.fail(error)), {
    title: "Download the values for numpy",
  });
  #array;

  constructor(noun, pick) {
    this.list = new List(noun, pick);
    this.tools = h("div.tools");
    this.downloads = h("div.tools.downloads", { hidden: true }, this.#savePicture, this.#saveArray);
    this.stage = h("div.stage");
    [this.lead, this.cards, this.python] = [h("div"), h("div"), h("div")];
    const centre = h("section.centre", null, h("div.toolbar", null, this.tools, this.downloads), this.stage);
    const inspector = h("aside.inspector", { "aria-label": "Details" }, this.lead, this.cards, this.python);
    this.element = h("div.panes", null, this.list.element, centre, inspector);
  }

  /** The width to have pictures drawn at. It moves in steps, so that a small resize draws nothing anew. */
  get width() {
    return Math.min(2000, Math.max(400, Math.floor((this.stage.offsetWidth - 44) / 20) * 20));
  }

  task(fail = (error) => this.fail(error)) {
    this.#tasks.push(new Latest(fail));
    return this.#tasks.at(-1);
  }

  stop() {
    for (const task of this.#tasks) task.stop();
  }

  fail(error) {
    const retry = () => {
      this.stop();
      announce();
    };
    this.say(failure(error, retry));
  }

  /** Puts a message in the picture's place. */
  say(message) {
    this.stage.ariaBusy = "false";
    fill(this.stage, message);
    this.downloads.hidden = true;
    fill(this.python);
  }

  busy() {
    this.stage.ariaBusy = "true";
  }

  /** `array` is the path and request that give the values as a file, and `arrayLabel` names its button. */
  present({ picture, python }, { array, arrayLabel = "↓ Array", ...pointing } = {}) {
    const view = pictureView(picture, pointing);
    this.stage.ariaBusy = "false";
    fill(this.stage, view);
    this.#array = array;
    this.downloads.hidden = false;
    Object.assign(this.#savePicture, { href: picture.src, download: picture.file });
    this.#saveArray.hidden = !array;
    if (this.#saveArray.textContent !== arrayLabel) this.#saveArray.textContent = arrayLabel;
    if (this.python.querySelector("pre")?.textContent !== python) fill(this.python, pythonCard(python));
    dispatchEvent(new Event("picture"));
    return view;
  }

  /** Lists for these picture options, which live in the address. */
  choices(...keys) {
    return keys.map((key) => {
      const select = h("select", { onchange: () => go({ [key]: select.value }) });
      this.#choices.set(key, offer(select, Object.entries(CHOICES[key][1])));
      return labelled(CHOICES[key][0], select);
    });
  }

  /** The picture options of the address. It also sets their lists. */
  options() {
    const state = current();
    for (const [key, select] of this.#choices) {
      select.value = state[key] ?? "";
      select.disabled = key !== "style" && this.#choices.has("style") && state.style === "pca";
    }
    return { width: this.width, ...Object.fromEntries([...this.#choices.keys()].map((key) => [key, state[key]])) };
  }
}
