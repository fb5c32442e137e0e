// What the page asks of a model, and which inputs the model takes.

const visit = String(Math.random());

export function takes(model) {
  // A model that is not loaded yet has not said.
  if (model.state !== "ready") return { images: true, prompts: true };
  const prompts = model.takes.includes("prompts");
  // With no recipe for either, a dropped image gets the server's word on how to state one.
  return { prompts, images: !prompts || model.takes.includes("images") };
}

/** Nothing, until there is an input. A channel that is switched off is `CHANNEL:LAYER` in the address. */
export function questionOf(state, model) {
  const kinds = takes(model);
  const images = kinds.images ? state.images : [];
  const prompts = kinds.prompts && !images.length ? state.prompts : [];
  if (!images.length && !prompts.length) return null;
  return { model: model.name, images, prompts, off: state.off.map(switchedOff), visit };
}

export function switchedOff(text) {
  return { channel: Number.parseInt(text, 10), layer: text.slice(text.indexOf(":") + 1) };
}
