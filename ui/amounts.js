// Amounts as people type them. An empty text is null, which clears a setting.
// Whether an amount is in range is for the server to say.

import { formatNumber } from "./format.js";
import { Problem } from "./problem.js";

const zeros = { k: 3, thousand: 3, m: 6, million: 6, b: 9, billion: 9 };

// Only groups of three count as thousands, and a single dot never does:
// 1,5 and 1.500 mean different things in different countries.
const plainNumber = /^(\d+|\d{1,3}([,_'’ ]\d{3})+|\d{1,3}(\.\d{3}){2,})$/;
const scaledNumber = /^(\d+)(?:\.(\d{1,2}))? ?(k|thousand|m|million|b|billion)$/;

const tidy = (text) => text.normalize("NFKC").trim().toLowerCase();

export function parseCount(text, advice = "Write a whole number.") {
  const typed = tidy(text);
  if (typed === "") return null;
  if (plainNumber.test(typed)) return Number(typed.replace(/\D/g, ""));
  const [, whole, fraction = "", scale] = typed.match(scaledNumber) ?? [];
  if (!scale) throw new Problem(advice);
  return Number(whole + fraction.padEnd(zeros[scale], "0"));
}

export function parseLimit(text) {
  if (["unlimited", "no limit", "∞"].includes(tidy(text))) return "unlimited";
  return parseCount(text, "Write a whole number such as 1500, 1,500 or 1.5k, or unlimited.");
}

export const limitText = (limit) => (typeof limit === "number" ? formatNumber(limit) : "unlimited");
