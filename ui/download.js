// CSV downloads. A plain link cannot carry the key, so the file is fetched and then saved.

import { fetchExport } from "./api.js";
import { byId, html, onSubmit, put } from "./dom.js";
import { formatSpan } from "./format.js";
import { isAbandoned } from "./problem.js";
import { spanOnScreen } from "./range.js";

// The browser reads the file some time after the click, and does not say when.
const keepFileMs = 60_000;

// The server's day, and the user if the view is about one.
let offer = null;

export async function saveExport(name, query) {
  const file = await fetchExport(query, { toSave: true });
  const href = URL.createObjectURL(file.content);
  html("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), keepFileMs);
  return file;
}

function report(status, error = "") {
  put(byId("download-status"), status);
  put(byId("download-error"), error);
}

function nameTheRange() {
  if (!offer) return;
  const span = spanOnScreen(offer.today);
  put(byId("download"), "Download ", Date.parse(span.from) <= Date.parse(span.to) && formatSpan(span));
}

async function downloadRange() {
  const { today, user } = offer;
  const { from, to } = spanOnScreen(today);
  const group = byId("group").value;
  const name = `${["usage", user, group && "by-user", from, to].filter(Boolean).join("-")}.csv`;
  if (!(from && to)) return report("", "Choose a first and a last day.");
  report(`Preparing ${name}…`);
  try {
    await saveExport(name, { from, to, group, user_id: user });
    report(`Downloaded ${name}`);
  } catch (problem) {
    report("", isAbandoned(problem) ? "" : problem.message);
  }
}

export function offerDownload(next) {
  if (!next || next.user !== offer?.user) report("");
  offer = next;
  byId("downloads").hidden = !offer;
  nameTheRange();
}

export function setUpDownloads() {
  byId("range").addEventListener("input", nameTheRange);
  onSubmit(byId("download-range"), downloadRange);
}
