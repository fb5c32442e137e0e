// Numbers as short text.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function number(value, digits = 4) {
  if (value == null) return "–";
  const x = Number(Number(value).toPrecision(digits));
  if (!Number.isFinite(x)) return String(x).replace("Infinity", "Inf");
  return x !== 0 && (Math.abs(x) < 1e-3 || Math.abs(x) >= 1e6) ? x.toExponential().replace("e+", "e") : String(x);
}

export const compact = (count) => COMPACT.format(count);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const percent = (share) => `${(Number(share) * 100).toFixed(1)}%`;
export const shape = (sizes) => sizes.join("×") || "scalar";

/** A space at either end is part of a token. */
export const token = (text) => text.replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length)).replaceAll("\n", "↵");

export const sentence = (text) => `${text.replace(/^[a-z](?=[a-z]* )/, (x) => x.toUpperCase()).replace(/\.$/, "")}.`;
