// The cards of the right-hand pane, and the messages that stand in for content.

import { histogram } from "./charts.js";
import { button, h } from "./dom.js";
import { number, percent, sentence, shape } from "./format.js";

export function card(title, ...children) {
  return h("section.card", { "aria-label": title }, h("h2", null, title), children);
}

export function facts(pairs) {
  const row = ([name, ...values]) =>
    h(
      "tr",
      null,
      h("th", { scope: "row" }, name),
      values.map((value) => h("td", null, value)),
    );
  return h("table.facts", null, h("tbody", null, pairs.map(row)));
}

/** A column for each of `all`, which `names` tell apart. */
export function statsCard(all, names = ["A", "B"]) {
  if (!all.length) return null;
  const line = (name, text) => [name, ...all.map(text)];
  const several = all.length > 1;
  const remarks = all.flatMap((stats, at) => stats.remarks.map((x) => (several ? `${names[at]}: ${x}` : x)));
  return card(
    "Statistics",
    all.map((stats, at) => h("div.series", { "data-name": several && names[at] }, histogram(stats))),
    facts([
      ...(several ? [["", ...names]] : []),
      line("shape", (stats) => shape(stats.shape)),
      line("dtype", (stats) => stats.dtype),
      ...["mean", "std", "min", "max"].map((field) => line(field, (stats) => number(stats[field]))),
      line("zeros", (stats) => (stats.count ? percent(stats.zeros / stats.count) : "–")),
    ]),
    remarks.map((remark) => h("span.badge", null, remark)),
  );
}

export function pythonCard(code) {
  const text = h("pre", { tabindex: 0 }, code);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(text);
    const writing = navigator.clipboard?.writeText(code).then(() => "Copied");
    copy.textContent = (await writing?.catch(() => null)) ?? "Press Ctrl-C";
  });
  copy.classList.add("corner");
  return card("Python", copy, text);
}

export function notice(title, ...advice) {
  return h(
    "div.notice",
    null,
    h("h2", null, title),
    advice.map((each) => (each instanceof Node ? each : h("p", null, each))),
  );
}

export function failure(error, retry) {
  const text = h("p", { role: "alert" }, sentence(error.message));
  return notice("That did not work", text, retry && button("Try again", retry));
}

export function waiting(text) {
  return h("div.notice", { role: "status" }, h("div.spinner"), h("p", null, text));
}
