import { Frame } from "../frame.js";
export class Why {
  needs = "input";
  frame = new Frame("layers", () => {});
  update() {}
}
