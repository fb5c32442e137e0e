// A searchable tree of any length. Only the rows in sight are in the page.

import { sparkline } from "./charts.js";
import { fill, h, isTyping } from "./dom.js";

const ROW = 40;
const SPARE = 8;

/** A row is `{name, label, depth, detail, stats, badge, children}`. One with no `name` is only a heading. */
export class List {
  #roots = [];
  #shown = [];
  #folded = new Set();
  #drawn = new Map();
  #queued = false;

  constructor(noun, pick) {
    this.pick = pick;
    this.search = h("input", {
      type: "search",
      placeholder: `Search ${noun}  /`,
      "aria-label": `Search ${noun}`,
      oninput: () => this.#arrange(),
      onkeydown: (event) => {
        if (!["Enter", "ArrowDown"].includes(event.key)) return;
        event.preventDefault();
        this.#step(1);
        this.scroller.focus();
      },
    });
    this.sheet = h("div.sheet");
    this.scroller = h(
      "div.rows",
      { role: "tree", "aria-label": noun, tabindex: 0, onscroll: () => this.#draw() },
      this.sheet,
    );
    this.status = h("div.status", { role: "status" });
    this.element = h("aside.list", null, this.search, this.scroller, this.status);
    new ResizeObserver(() => this.#draw()).observe(this.scroller);
  }

  /** Shows these rows at the next frame, however often it is called before then. */
  show(roots) {
    this.#roots = roots;
    if (this.#queued) return;
    this.#queued = true;
    requestAnimationFrame(() => {
      this.#queued = false;
      this.#arrange();
    });
  }

  select(name) {
    if (name === this.selected) return;
    this.selected = name;
    this.#reveal();
    this.#draw();
  }

  /** The names that the arrow keys reach next, the nearest first. */
  neighbours(ahead, behind) {
    const names = this.#names();
    const at = names.indexOf(this.selected);
    const [later, earlier] = [names.slice(at + 1, at + 1 + ahead), names.slice(0, Math.max(at, 0)).reverse()];
    return [...earlier.slice(0, behind / 2), ...later, ...earlier.slice(behind / 2, behind)];
  }

  key(event) {
    if (isTyping(event)) return;
    const steps = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };
    const row = this.#shown.find((each) => each.name === this.selected);
    if (event.key === "/") this.search.focus();
    else if (event.key in steps) this.#step(steps[event.key]);
    else if (row?.children?.length && event.key === "ArrowLeft") this.#fold(row, true);
    else if (row?.children?.length && event.key === "ArrowRight") this.#fold(row, false);
    else return;
    event.preventDefault();
  }

  #names() {
    return this.#shown.map((row) => row.name).filter(Boolean);
  }

  #step(by) {
    const names = this.#names();
    const name = names[names.indexOf(this.selected) + by];
    if (name) this.pick(name);
  }

  #fold(row, folded) {
    this.#folded[folded ? "add" : "delete"](row.path);
    this.#arrange();
  }

  #arrange() {
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const hadSelected = this.#shown.some((row) => row.name === this.selected);
    this.#shown = [];
    const visit = (row) => {
      const text = words.length ? `${row.name} ${row.detail} ${warning(row)} ${row.badge ?? ""}`.toLowerCase() : "";
      if (!words.length || (row.name && words.every((word) => text.includes(word)))) this.#shown.push(row);
      if (words.length || !this.#folded.has(row.path)) row.children?.forEach(visit);
    };
    this.#roots.forEach(visit);
    this.flat = words.length > 0;
    this.sheet.style.height = `${this.#shown.length * ROW}px`;
    this.sheet.dataset.empty = this.flat && !this.#shown.length ? "Nothing matches. Try a name or a type." : "";
    if (!hadSelected) this.#reveal();
    this.#draw();
  }

  #reveal() {
    const top = this.#shown.findIndex((row) => row.name === this.selected) * ROW;
    const { scrollTop, clientHeight } = this.scroller;
    if (top >= 0) this.scroller.scrollTop = Math.min(top - ROW, Math.max(scrollTop, top + 2 * ROW - clientHeight));
  }

  #draw() {
    const first = Math.max(0, Math.floor(this.scroller.scrollTop / ROW) - SPARE);
    const rows = this.#shown.slice(first, first + Math.ceil(this.scroller.clientHeight / ROW) + 2 * SPARE);
    const drawn = new Map();
    this.scroller.removeAttribute("aria-activedescendant");
    rows.forEach((row, at) => {
      const selected = Boolean(row.name) && row.name === this.selected;
      const looks = [
        row.name,
        row.detail,
        row.stats,
        row.badge,
        row.children?.length,
        this.flat,
        this.#folded.has(row.path),
      ];
      const old = this.#drawn.get(row);
      const entry = old?.looks.every((x, index) => x === looks[index]) ? old : { looks, element: this.#row(row) };
      entry.element.style.top = `${(first + at) * ROW}px`;
      entry.element.id = `row-${first + at}`;
      entry.element.ariaSelected = String(selected);
      if (selected) this.scroller.setAttribute("aria-activedescendant", entry.element.id);
      drawn.set(row, entry);
    });
    // Rows that stay are left in place, since one that is moved between press and release loses its click.
    for (const [row, entry] of this.#drawn) if (drawn.get(row) !== entry) entry.element.remove();
    let next = null;
    for (const { element } of [...drawn.values()].reverse()) {
      if (!element.parentNode) this.sheet.insertBefore(element, next);
      next = element;
    }
    this.#drawn = drawn;
  }

  #row(row) {
    const depth = this.flat ? 0 : (row.depth ?? 0);
    const [parent, folded] = [!this.flat && row.children?.length > 0, this.#folded.has(row.path)];
    const twist = h("span.twist", parent && { onclick: () => this.#fold(row, !folded) });
    const element = h("div.row", {
      role: "treeitem",
      title: row.name ?? row.path,
      "aria-level": depth + 1,
      "aria-expanded": parent && String(!folded),
      style: { paddingLeft: `${2 + Math.min(depth, 7) * 10}px` },
      onclick: (event) => {
        if (parent && event.target === twist) return;
        if (row.name) this.pick(row.name);
        else this.#fold(row, !folded);
      },
    });
    const grave = row.stats?.nan || row.stats?.inf;
    const badge = row.badge
      ? h("span.badge.plain", null, row.badge)
      : warning(row) && h(grave ? "span.badge.grave" : "span.badge", null, warning(row));
    const name = h("span.name", null, (this.flat ? row.name : row.label) ?? row.name);
    const text = h("span.text", null, h("span.head", null, name, badge), h("span.detail", null, row.detail));
    return fill(element, twist, text, row.stats && sparkline(row.stats));
  }
}

/** A shorter form of the remarks on the statistics' card. */
function warning({ stats }) {
  const counts = Object.entries({ NaN: stats?.nan, Inf: stats?.inf, dead: stats?.dead }).filter(([, count]) => count);
  return counts.map(([what, count]) => `${count.toLocaleString("en")} ${what}`).join(", ");
}
