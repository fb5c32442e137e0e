// Arranges tensors under their modules, in the order in which they arrive.

import { compact, shape } from "./format.js";

export class Tree {
  roots = [];
  #modules;
  #nodes = new Map();
  #tensors = new Map();

  constructor(modules) {
    this.#modules = new Map(modules.map((module) => [module.name, module]));
  }

  get size() {
    return this.#tensors.size;
  }

  get(name) {
    return this.#tensors.get(name);
  }

  /** The row of a tensor. A module's first tensor takes the module's own row, and later ones get rows beside it. */
  add(name, stats) {
    if (!this.#tensors.has(name)) {
      const path = name.startsWith("@") ? name : name.split(/[#/]/)[0];
      const own = this.#node(path);
      const row = own.name ? this.#append(own.parent, name) : own;
      const label = name.slice(own.parent ? own.parent.path.length + 1 : 0);
      this.#tensors.set(name, Object.assign(row, { name, label, module: this.#modules.get(path) }));
    }
    const row = this.get(name);
    if (stats) row.stats = stats;
    row.detail = detail(row.module, row.stats);
    return row;
  }

  #node(path) {
    if (!this.#nodes.has(path)) {
      let above = path;
      do above = above.slice(0, Math.max(above.lastIndexOf("."), 0));
      while (above && !this.#modules.has(above));
      const row = this.#append(above ? this.#node(above) : null, path);
      row.detail = detail(this.#modules.get(path));
      this.#nodes.set(path, row);
    }
    return this.#nodes.get(path);
  }

  #append(parent, path) {
    const label = parent ? path.slice(parent.path.length + 1) : path;
    const row = { path, label, parent, depth: parent ? parent.depth + 1 : 0, children: [] };
    (parent?.children ?? this.roots).push(row);
    return row;
  }
}

export function detail(module, stats) {
  const parts = [stats && shape(stats.shape), module?.type, module?.params && compact(module.params)];
  return parts.filter(Boolean).join(" · ");
}
