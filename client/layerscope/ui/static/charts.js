// Small charts of numbers that the server worked out.

import { h, svg } from "./dom.js";
import { number } from "./format.js";

function chart(kind, label, width, ...shapes) {
  const attributes = { class: kind, viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none" };
  return svg("svg", { ...attributes, role: "img", "aria-label": label }, shapes);
}

/** Heights are logarithmic, or a rectifier's zeros would hide all else. */
function heights(counts) {
  const top = Math.log1p(Math.max(1, ...counts));
  return counts.map((count) => Math.round((100 * Math.log1p(count)) / top));
}

export function sparkline({ counts }) {
  const outline = heights(counts).map((height) => `V${100 - height}h1`);
  return chart("spark", "Histogram", counts.length || 1, svg("path", { d: `M0 100${outline.join("")}V100z` }));
}

export function histogram({ counts, range: [low, high] }) {
  const edge = (index) => number(low + ((high - low) * index) / counts.length, 3);
  const bars = heights(counts).map((height, x) =>
    svg(
      "rect",
      { x, y: 100 - height, width: 0.84, height },
      svg("title", null, `${edge(x)} to ${edge(x + 1)}: ${counts[x].toLocaleString("en")}`),
    ),
  );
  return h(
    "figure",
    null,
    chart("histogram", "Histogram", counts.length || 1, bars),
    caption(number(low, 3), "log counts", number(high, 3)),
  );
}

/** One statistic over the steps, with the step on show marked. */
export function trend(steps, field, marked) {
  const known = steps.filter((step) => step.stats[field] != null);
  const values = known.map((step) => step.stats[field]);
  if (!values.length) return null;
  const [low, high, first] = [Math.min(...values), Math.max(...values), steps[0].index];
  const x = (step) => (100 * (step.index - first)) / (steps.at(-1).index - first || 1);
  const y = (value) => (high > low ? 95 - (90 * (value - low)) / (high - low) : 50);
  const line = svg("polyline", { points: known.map((step, at) => `${x(step)},${y(values[at])}`).join(" ") });
  const mark = svg("line", { x1: x(marked), x2: x(marked), y1: 0, y2: 100 });
  return h(
    "figure",
    null,
    chart("trend", `${field} by step`, 100, mark, line),
    caption(field, `${number(low, 3)} to ${number(high, 3)}`),
  );
}

function caption(...texts) {
  return h(
    "figcaption",
    null,
    texts.map((text) => h("span", null, text)),
  );
}
