// Calls to the viewer's own server. Addresses are relative, so that the app works under any prefix.

async function post(path, body, signal) {
  const response = await fetch(`api/${path}`, {
    method: "POST",
    body: body instanceof Blob ? body : JSON.stringify(body ?? {}),
    signal,
  }).catch((error) => {
    throw signal?.aborted ? error : new Error("the viewer has stopped; run `layerscope ui` again and open its link");
  });
  if (response.ok) return response;
  const isJson = response.headers.get("content-type") === "application/json";
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/** Any answer may have come from a model that the server loaded for it. */
function answered(path) {
  if (path !== "models") dispatchEvent(new Event("answer"));
}

export async function call(path, body, signal) {
  const reply = await (await post(path, body, signal)).json();
  answered(path);
  return reply;
}

/** Calls `take` with each item of a streamed reply. */
export async function stream(path, body, signal, take) {
  const reader = (await post(path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      signal.throwIfAborted();
      const item = JSON.parse(line);
      if (item.error) throw new Error(item.error);
      take(item);
      answered(path);
    }
  }
}

export async function download(path, body) {
  const response = await post(path, body);
  const link = document.createElement("a");
  link.download = decodeURIComponent(response.headers.get("content-disposition").split("''")[1]);
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** Work of which only the newest counts. It starts again only when its key changes. */
export class Latest {
  #key;
  #controller;

  constructor(fail) {
    this.fail = fail;
  }

  run(key, work) {
    if (this.#key === JSON.stringify(key)) return;
    this.stop();
    this.#key = JSON.stringify(key);
    this.#controller = new AbortController();
    const { signal } = this.#controller;
    work(signal).catch((error) => signal.aborted || this.fail(error));
  }

  stop() {
    this.#controller?.abort();
    this.#key = undefined;
  }
}
