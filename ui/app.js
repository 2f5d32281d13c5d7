// Signing in and out, and loading the view that the URL names.

import { isAdmin, isSignedIn, quotaPath, request, resumeSession, signIn, signOut } from "./api.js";
import { byId, onSubmit } from "./dom.js";
import { offerDownloads, setUpDownloads } from "./download.js";
import { loadOverview } from "./overview.js";
import { closeQuotaEditor, openQuotaEditor, setUpQuotaEditor } from "./quota.js";
import { currentRoute, fillCustomRange, follow, markRange, setUpRangePicker, userLink } from "./route.js";
import { loadUser } from "./user.js";

// Each load cancels the one before, so a slow reply never replaces a newer one.
let loading = new AbortController();
let shownStatus = null;

function showFrame() {
  byId("sign-in").hidden = isSignedIn();
  byId("report").hidden = byId("sign-out").hidden = !isSignedIn();
  byId("lookup").hidden = !isAdmin();
}

// showView with an empty view clears every figure from the page.
function showView({ title = "Usage", status = null, today, span, period = "", badges = [], limits = [], content = [] }) {
  const isAnotherPage = title !== byId("title").textContent;
  shownStatus = status;
  document.title = `${title} · meterd`;
  byId("title").textContent = title;
  byId("period").textContent = period;
  byId("failure").textContent = "";
  byId("badges").replaceChildren(...badges);
  byId("limits").replaceChildren(...limits);
  byId("view").replaceChildren(...content);
  byId("back").href = userLink();
  byId("back").hidden = !(isAdmin() && currentRoute().user);
  byId("edit-quota").hidden = !(isAdmin() && status);
  byId("downloads").hidden = !today;
  if (today) offerDownloads(span, today);
  if (span) fillCustomRange(span);
  // A followed link is gone, and the focus with it. Someone who is typing keeps theirs.
  const isTyping = document.activeElement.matches("#lookup-id, #from, #to") && document.activeElement.value !== "";
  if (isAnotherPage && span && !isTyping) byId("title").focus();
}

function leave(message = "") {
  loading.abort();
  signOut();
  closeQuotaEditor();
  showView({});
  showFrame();
  byId("lookup").reset();
  byId("key-error").textContent = message;
  byId("key").focus();
}

function showFailure(problem) {
  if (problem.name === "AbortError") return;
  if (problem.refusesKey) leave(problem.message);
  else byId("failure").textContent = explain(problem);
}

// explain puts the page's words in place of the API's field names.
function explain({ field, message }) {
  const subject = { user_id: "A user id", from: "The first day", to: "The last day" }[field];
  return subject ? `${subject}${message.slice(field.length).replace("after from", "after the first")}.` : message;
}

async function load() {
  if (!isSignedIn()) return;
  loading.abort();
  const { signal } = (loading = new AbortController());
  const route = currentRoute();
  markRange(route.range);
  if (!route.range) fillCustomRange(route);
  byId("saved").textContent = "";
  byId("report").setAttribute("aria-busy", "true");
  try {
    const view = await (isAdmin() && !route.user ? loadOverview : loadUser)(route, signal);
    if (!signal.aborted) showView(view);
  } catch (problem) {
    if (signal.aborted) return;
    // Figures of another user or range must not stand under this one's controls.
    showView({});
    showFailure(problem);
  } finally {
    if (signal === loading.signal) byId("report").removeAttribute("aria-busy");
  }
}

async function enter() {
  byId("key-error").textContent = "";
  try {
    await signIn(byId("key").value.trim());
  } catch (problem) {
    byId("key-error").textContent = problem.refusesKey
      ? "That key was not accepted. Use the admin key, or an API key that starts with mtr_."
      : problem.message;
    byId("key").select();
    return;
  }
  byId("sign-in").reset();
  showFrame();
  load();
}

async function editQuota() {
  const { signal } = loading;
  const user = shownStatus.user_id;
  const onSettled = async (problem, what) => {
    if (problem) return showFailure(problem);
    await load();
    byId("saved").textContent = shownStatus?.user_id === user ? `Quota ${what}` : `Quota of ${user} ${what}`;
  };
  try {
    // The page may have been open for hours, so the editor starts from a fresh read.
    const [status, { plans }] = await Promise.all([request(quotaPath(user), { signal }), request("plans", { signal })]);
    if (!signal.aborted && !byId("quota").open) openQuotaEditor(status, plans, onSettled);
  } catch (problem) {
    showFailure(problem);
  }
}

setUpRangePicker();
setUpQuotaEditor();
setUpDownloads();
onSubmit(byId("sign-in"), enter);
onSubmit(byId("lookup"), () => {
  follow(userLink(byId("lookup-id").value.trim()));
  byId("lookup").reset();
});
byId("sign-out").addEventListener("click", () => leave());
byId("refresh").addEventListener("click", load);
byId("edit-quota").addEventListener("click", editQuota);
addEventListener("hashchange", () => {
  closeQuotaEditor();
  load();
});

byId("starting").remove();
resumeSession();
showFrame();
if (isSignedIn()) {
  showView({});
  load();
} else {
  byId("key").focus();
}
