// Signing in and out, and loading the view that the URL names.

import { abandonReads, isAdmin, isSignedIn, resumeSession, signIn, signOut } from "./api.js";
import { loadBilling } from "./billing.js";
import { advanceCountdowns, serverNow } from "./clock.js";
import { loadDay } from "./day.js";
import { closeDialogs } from "./dialog.js";
import { byId, ignoreSecondClicks, onSubmit, put } from "./dom.js";
import { setUpDownloads } from "./download.js";
import { showFrame, showView } from "./frame.js";
import { onNotice } from "./notices.js";
import { loadOverview } from "./overview.js";
import { loadPlans } from "./plans.js";
import { isAbandoned } from "./problem.js";
import { markRange, setUpRangePicker } from "./range.js";
import { currentRoute, follow, userLink } from "./route.js";
import { loadUser } from "./user.js";

// The page's calls count against RATE_LIMIT, so it reloads by itself at most this often.
const reloadGapMs = 20_000;
const keyAdvice = "It may be mistyped, revoked or expired. Check it, or ask whoever runs this API for a new one.";

// Only the latest load may show its view, so a slow reply never replaces a newer one.
let latestLoad = 0;
// The view is out of date once the server's day or a wait has ended.
let dayEndsAt = Infinity;
let waitEndsAt = Infinity;
let nextReloadAt = 0;

function loaderOf({ section, user, day }) {
  if (!isAdmin() || user) return day ? loadDay : loadUser;
  if (section === "billing") return loadBilling;
  return section === "plans" ? loadPlans : loadOverview;
}

function leave(message = "") {
  signOut();
  closeDialogs();
  showView({});
  showFrame();
  byId("lookup").reset();
  put(byId("key-error"), message);
  byId("key").focus();
}

function showProblem(problem) {
  if (isAbandoned(problem)) return;
  if (problem.refusesKey) return leave(`That key is no longer accepted. ${keyAdvice}`);
  put(byId("failure"), problem.field === "user_id" ? problem.calling("A user id") : problem.message).scrollIntoView({ block: "nearest" });
}

async function load() {
  if (!isSignedIn()) return;
  const thisLoad = ++latestLoad;
  const route = currentRoute();
  dayEndsAt = waitEndsAt = Infinity;
  put(byId("saved"));
  byId("report").setAttribute("aria-busy", "true");
  const view = await loaderOf(route)(route).catch((problem) => ({ problem }));
  if (thisLoad !== latestLoad) return;
  byId("report").removeAttribute("aria-busy");
  // After a failure the view is empty: figures of another user or range must not stand under this one's controls.
  showView(view);
  if (view.problem) showProblem(view.problem);
  dayEndsAt = Date.parse(view.calendar?.resets_at) || Infinity;
  waitEndsAt = serverNow() + 1000 * (view.wait ?? Infinity);
}

function navigate() {
  abandonReads();
  closeDialogs();
  markRange(currentRoute());
  showFrame();
  load();
}

async function enter() {
  put(byId("key-error"));
  try {
    await signIn(byId("key").value.trim());
  } catch (problem) {
    put(byId("key-error"), signInError(problem));
    byId("key").select();
    return;
  }
  byId("sign-in").reset();
  navigate();
}

function signInError({ refusesKey, status, message }) {
  if (refusesKey) return `That key was not accepted. ${keyAdvice}`;
  return status === 403 ? `${message} If this is the admin key, open the page at meterd’s own address. An API key may be mistyped, revoked or expired.` : message;
}

function tick() {
  advanceCountdowns();
  // On a busy API some wait is always ending, and a reload would fold the list that is being read.
  const staleAt = document.querySelector('.more[aria-expanded="true"]') ? dayEndsAt : Math.min(dayEndsAt, waitEndsAt);
  if (document.hidden || serverNow() < Math.max(staleAt, nextReloadAt)) return;
  nextReloadAt = serverNow() + reloadGapMs;
  load();
}

ignoreSecondClicks();
setUpRangePicker();
setUpDownloads();
onSubmit(byId("sign-in"), enter);
onSubmit(byId("lookup"), () => {
  follow(userLink(byId("lookup-id").value.trim()));
  byId("lookup").reset();
});
byId("sign-out").addEventListener("click", () => {
  // The next person must not start on this one's user or range.
  history.replaceState(null, "", location.pathname);
  leave();
});
byId("refresh").addEventListener("click", load);
addEventListener("hashchange", navigate);
onNotice("problem", showProblem);
onNotice("change", async ({ done, problem }) => {
  await load();
  if (!isSignedIn()) return;
  if (done) put(byId("saved"), done);
  if (problem) showProblem(problem);
});
setInterval(tick, 1000);

byId("starting").remove();
resumeSession();
showView({});
navigate();
if (!isSignedIn()) byId("key").focus();
