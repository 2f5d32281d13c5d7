// A user's API keys: listing, issuing and revoking them.

import { write } from "./api.js";
import { serverNow } from "./clock.js";
import { field, input, openDialog, pair, tell, valueOf } from "./dialog.js";
import { html, put } from "./dom.js";
import { formatFullInstant } from "./format.js";
import { actionColumn, pagedTable } from "./table.js";
import { badge, button, card, code, muted, note, rowButton } from "./widgets.js";

function showKey({ user_id: user, key }) {
  const copy = button("Copy", {}, async () => {
    await navigator.clipboard.writeText(key);
    put(copy, "Copied");
  });
  // Only a secure origin has a clipboard. Elsewhere one click selects the whole key.
  tell(`New key for ${user}`, muted("Copy it now. meterd keeps only its hash, and cannot show it again."),
    html("div", { class: "inline" }, html("pre", { id: "new-key" }, code(key)), navigator.clipboard && copy));
}

export const issueKeyButton = (user) => button("Issue a key…", { id: "issue-key" }, () => openDialog({
  title: `Issue a key for ${user}`,
  content: pair(
    field("Name", input("name", { placeholder: "Optional" })),
    field("Expires", input("expires_at", { type: "date" }), "As this day begins. Leave it empty for never.")),
  action: "Issue key",
  async submit() {
    showKey(await write("POST", "keys", { user_id: user, name: valueOf("name"), expires_at: valueOf("expires_at") }));
    return "Key issued";
  },
}));

const revoke = (key) => openDialog({
  title: "Revoke this key?",
  intro: [html("bdi", {}, key.name ?? key.key_id), ` of ${key.user_id} fails from the next call on. This cannot be undone.`],
  action: "Revoke key",
  danger: true,
  async submit() {
    await write("DELETE", `keys/${key.key_id}`);
    return "Key revoked";
  },
});

export function expiryOf({ expires_at: expiry }, zone) {
  if (!expiry) return "Never";
  return Date.parse(expiry) <= serverNow() ? badge("Expired") : formatFullInstant(expiry, zone);
}

export async function keysCard({ user_id: user, timezone }) {
  const columns = [
    { title: "Key", cell: (key) => [key.name, note(code(key.key_id))] },
    { title: "Issued", kind: "extra", cell: (key) => formatFullInstant(key.created_at, timezone) },
    { title: "Expires", cell: (key) => expiryOf(key, timezone) },
    actionColumn((key) => rowButton("Revoke", key.name ?? key.key_id, () => revoke(key))),
  ];
  const keys = await pagedTable("API keys", columns, { path: "keys", query: { user_id: user }, list: "keys", none: "No keys." });
  return card("API keys", issueKeyButton(user), keys);
}
