// Builds elements. Strings always become text nodes, so nothing that a user or a model wrote is read as markup.

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Number.POSITIVE_INFINITY).filter((child) => child || child === 0));
  return element;
}

/** `tag` may carry classes, as in `div.card.wide`. */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length) element.classList.add(...classes);
  return furnish(element, attributes, children);
}

export function svg(tag, attributes, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function button(label, onclick, attributes) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

/** Fills a list with `[value, text]` pairs. */
export function offer(select, pairs, current) {
  fill(
    select,
    pairs.map(([value, text]) => h("option", { value, selected: value === current }, text)),
  );
  return select;
}

export function labelled(text, control) {
  control.setAttribute("aria-label", text);
  return h("label.field", null, text, control);
}

export function isTyping(event) {
  return event.target.matches("input, textarea, select") || event.altKey || event.ctrlKey || event.metaKey;
}

/** Rebuilds part of the page, and gives the focus back to the element with the same `data-key`. */
export function refill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  fill(element, children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
}
