// The latest steps of a watch.

const MOST_STEPS = 200;
const MOST_BYTES = 64 << 20;

const weight = ({ picture }) => picture.src.length + 56 * picture.tiles.x.length;

export class History {
  steps = [];
  #bytes = 0;

  add(step) {
    this.steps.push(step);
    this.#bytes += weight(step);
    while (this.steps.length > MOST_STEPS || (this.#bytes > MOST_BYTES && this.steps.length > 1)) {
      this.#bytes -= weight(this.steps.shift());
    }
  }
}
