// The page's whole state is in its address, after the #.

const LISTS = ["images", "prompts", "off"];
const listeners = [];
let state = parse();
let writing;

function parse() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return {
    ...Object.fromEntries(parameters),
    ...Object.fromEntries(LISTS.map((key) => [key, parameters.getAll(key)])),
  };
}

export function current() {
  return state;
}

export function addressOf(changes) {
  const pairs = Object.entries({ ...state, ...changes }).flatMap(([key, value]) => [value].flat().map((x) => [key, x]));
  return `#${new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""))}`;
}

/** With `remember`, the Back button returns to the state before. */
export function go(changes, remember = false) {
  const write = () => history.replaceState(null, "", addressOf({}));
  clearTimeout(writing);
  if (remember) {
    write();
    history.pushState(null, "", addressOf(changes));
  } else {
    // Browsers refuse to rewrite an address as fast as a held key repeats.
    writing = setTimeout(write, 100);
  }
  const texts = Object.entries(changes).map(([key, x]) => [key, typeof x === "number" ? String(x) : x || undefined]);
  state = { ...state, ...Object.fromEntries(texts) };
  announce();
}

export function announce() {
  for (const listener of listeners) listener(state);
}

export function follow(listener) {
  listeners.push(listener);
}

/** A whole number from the address, or nothing. */
export function whole(text) {
  return /^\d+$/.test(text ?? "") ? Number(text) : undefined;
}

addEventListener("hashchange", () => {
  clearTimeout(writing);
  state = parse();
  announce();
});
