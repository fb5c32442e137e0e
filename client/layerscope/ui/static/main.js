// The header, and the choice of view.

import { addressOf, announce, current, follow, go } from "./address.js";
import { call } from "./api.js";
import { failure, notice } from "./cards.js";
import { button, fill, h, offer } from "./dom.js";
import { compact } from "./format.js";
import { Inputs } from "./inputs.js";
import { questionOf } from "./question.js";
import { Explore } from "./views/explore.js";
import { Live } from "./views/live.js";
import { Parameters } from "./views/parameters.js";
import { Runs } from "./views/runs.js";
import { Why } from "./views/why.js";

const [main, chooser, root] = [
  document.querySelector("main"),
  document.querySelector("#model"),
  document.documentElement,
];
const inputs = new Inputs();
const views = new Map([
  ["explore", ["Explore", new Explore()]],
  ["why", ["Ask why", new Why(inputs)]],
  ["parameters", ["Parameters", new Parameters()]],
  ["live", ["Live", new Live()]],
  ["runs", ["Runs", new Runs()]],
]);
const tabs = new Map([...views].map(([name, [title]]) => [name, h("a", null, title)]));
let shown;
let catalogue;

function obstacle(view, model) {
  if (!model && view.needs) return notice("No model", "Start the viewer with a model, or with --server.");
  if (view.needs !== "input" || model.state !== "attached") return null;
  const open = button("Watch it live", () => go({ view: "live" }, true), { class: "primary" });
  return notice(`${model.name} is training`, "An attached model runs no passes for the viewer.", open);
}

function render(state, { models, server }) {
  const model = models.find(({ name }) => name === state.model) ?? models[0];
  const usual = !model ? "runs" : model.state === "attached" ? "live" : "explore";
  const name = views.has(state.view) ? state.view : usual;
  const [title, view] = views.get(name);
  document.title = [model?.name, title, "layerscope"].filter(Boolean).join(" · ");
  for (const [key, tab] of tabs) {
    Object.assign(tab, { href: addressOf({ view: key }), ariaCurrent: key === name ? "page" : null });
  }
  chooser.value = model?.name;
  const facts = [model?.params && `${compact(model.params)} parameters`, model?.device, server];
  const others = name === "parameters" ? [state.source, state.against] : [];
  const badges = models
    .filter((each) => each.untrained && (each === model || others.includes(`model:${each.name}`)))
    .map((each) => h("span.badge", null, each === model ? "untrained" : `${each.name} is untrained`));
  fill(document.querySelector("#facts"), badges, facts.filter(Boolean).join(" · "));

  const message = obstacle(view, model);
  if (message || shown !== view) {
    shown?.frame.stop();
    shown = message ? null : view;
    fill(main, message ?? [view.needs === "input" && inputs.element, view.frame.element]);
  }
  if (message) return;
  if (view.needs === "input") ask(view, state, model);
  else view.update(state, model, models);
}

/** For a view that shows a pass over the inputs. */
function ask(view, state, model) {
  const question = questionOf(state, model);
  inputs.update(state, model);
  view.frame.element.classList.toggle("bare", !question);
  if (question) return view.update(state, question);
  view.frame.stop();
  view.frame.say(inputs.invitation());
}

let refreshing = false;
let stale = false;

/** Models load and reload while the page is open. Asks at most once a second, and always after the latest cause. */
async function refresh() {
  stale = true;
  if (refreshing || catalogue.models.every(({ state }) => state === "attached")) return;
  refreshing = true;
  while (stale) {
    stale = false;
    // A failure is for the views' own calls to report.
    const { models } = await call("models").catch(() => catalogue);
    // What a model gave stays on the page after it is unloaded, and so must what is known of its weights.
    const known = catalogue.models.map((old) => models.find((now) => now.name === old.name && now.device) ?? old);
    if (JSON.stringify(known) !== JSON.stringify(catalogue.models)) {
      catalogue.models = known;
      announce();
    }
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  refreshing = false;
}

function setTheme(theme) {
  root.dataset.theme = theme ?? "";
}

setTheme(localStorage.getItem("layerscope-theme"));
document.querySelector("#theme").addEventListener("click", () => {
  const theme = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  setTheme(theme === "dark" ? "light" : "dark");
  localStorage.setItem("layerscope-theme", root.dataset.theme);
});
chooser.addEventListener("change", () => {
  const forgotten = ["layer", "channel", "style", "target", "at", "query", "source", "against", "key", "watch"];
  go({ ...Object.fromEntries(forgotten.map((key) => [key, null])), off: [], model: chooser.value }, true);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && current().channel) go({ channel: null });
  else shown?.frame.list.key(event);
});
let resizing;
addEventListener("resize", () => {
  clearTimeout(resizing);
  resizing = setTimeout(announce, 200);
});

try {
  catalogue = await call("models");
  const names = catalogue.models.map(({ name }) => name);
  chooser.hidden = !names.length;
  offer(
    chooser,
    names.map((name) => [name, name]),
  );
  fill(document.querySelector("nav"), [...tabs.values()]);
  follow((state) => render(state, catalogue));
  for (const cause of ["answer", "focus"]) addEventListener(cause, refresh);
  announce();
} catch (error) {
  fill(
    main,
    failure(error, () => location.reload()),
  );
}
