// CSV downloads. A plain link cannot carry the key, so the file is fetched and then saved.

import { fetchFile } from "./api.js";
import { byId, html, onSubmit } from "./dom.js";
import { formatMonth, monthBefore } from "./format.js";

const monthsOffered = 36;
// The browser reads the file some time after the click, and does not say when.
const keepFileMs = 60_000;

let shownSpan = null;

function report(status, error = "") {
  byId("download-status").textContent = status;
  byId("download-error").textContent = error;
}

async function download(name, query) {
  report(`Preparing ${name}…`);
  try {
    const href = URL.createObjectURL(await fetchFile("usage/export", query));
    html("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), keepFileMs);
    report(`Downloaded ${name}`);
  } catch (problem) {
    report("", problem.name === "AbortError" ? "" : problem.message);
  }
}

export function offerDownloads(span, today) {
  shownSpan = span;
  const select = byId("month");
  const chosen = select.value;
  const options = [];
  for (let day = today; options.length < monthsOffered; day = monthBefore(day).from) {
    options.push(new Option(formatMonth(day), day.slice(0, 7)));
  }
  select.replaceChildren(...options);
  // Last month is the one that is usually invoiced.
  select.value = chosen || options[1].value;
}

export function setUpDownloads() {
  onSubmit(byId("download-range"), () => {
    const group = byId("group").value;
    const name = `usage-${group && "by-user-"}${shownSpan.from}-${shownSpan.to}.csv`;
    return download(name, group ? { ...shownSpan, group } : shownSpan);
  });
  onSubmit(byId("download-invoice"), () => {
    const period = byId("month").value;
    return download(`invoice-${period}.csv`, { period });
  });
}
