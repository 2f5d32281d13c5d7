// The frame of the page, and the places in it that a view fills.

import { isAdmin, isSignedIn } from "./api.js";
import { byId, put } from "./dom.js";
import { offerDownload } from "./download.js";
import { suggestDates } from "./range.js";
import { currentRoute } from "./route.js";

export function showFrame() {
  byId("sign-in").hidden = isSignedIn();
  byId("report").hidden = byId("sign-out").hidden = !isSignedIn();
  byId("lookup").hidden = byId("sections").hidden = !isAdmin();
  const { section } = currentRoute();
  for (const link of byId("sections").children) link.setAttribute("aria-current", link.hash === (section ? `#section=${section}` : ""));
}

// showView with an empty view clears every figure from the page. Only a view with a span has the
// range picker. What does not depend on the range stands above it (now) or at the foot (account).
export function showView({ title, back, badges, actions, now, span, period, content, download, account }) {
  const isAnotherPage = title && title !== byId("title").textContent;
  const focused = document.activeElement;
  document.title = `${title ?? "Usage"} · meterd`;
  for (const [id, nodes] of Object.entries({ title, back, badges, actions, now, period, view: content, account, failure: "" })) put(byId(id), nodes);
  byId("range").hidden = !span;
  if (span) suggestDates(span);
  offerDownload(download);

  // A control that was drawn anew gets the focus back. A followed link is gone, and someone who is typing keeps theirs.
  const isTyping = focused.matches("#lookup-id, #from, #to") && focused.value !== "";
  if (isAnotherPage && !isTyping) {
    byId("title").focus({ preventScroll: true });
    scrollTo(0, 0);
  } else if (!focused.isConnected) {
    (byId(focused.id) ?? byId("title")).focus({ preventScroll: true });
  }
}
