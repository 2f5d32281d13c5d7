// The server's clock, and waits that count down.

import { html } from "./dom.js";
import { formatInstant, formatWait } from "./format.js";

const minuteMs = 60_000;
// Waits and the server's clock come in whole seconds, and that must not turn midnight into 00:01.
const slackMs = 5000;

let skewMs = 0;

export const serverNow = () => Date.now() + skewMs;

export function setClock(dateHeader) {
  skewMs = Date.parse(dateHeader) - Date.now() || 0;
}

const waitText = (ms) => (ms > 0 ? `in ${formatWait(ms)}` : "now");

// countdown reads "in 3 h 5 min, at Jan 5, 00:00 UTC". A short wait, or one with no zone, goes without the time.
export function countdown(seconds, zone) {
  const ms = seconds * 1000;
  // The time is rounded up, so that trying at it is late enough.
  const end = Math.ceil((serverNow() + ms - slackMs) / minuteMs) * minuteMs;
  return [
    html("span", { role: "timer", "data-ends": Date.now() + ms }, waitText(ms)),
    zone && ms > 2 * minuteMs && `, at ${formatInstant(end, zone)}`,
  ];
}

export function advanceCountdowns() {
  for (const timer of document.querySelectorAll("[data-ends]")) timer.textContent = waitText(timer.dataset.ends - Date.now());
}
