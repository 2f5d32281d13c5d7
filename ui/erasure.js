// Erasing a user, which cannot be undone and so asks for the id to be typed.

import { segment, write } from "./api.js";
import { field, input, openDialog, valueOf } from "./dialog.js";
import { Problem } from "./problem.js";
import { button, card, muted } from "./widgets.js";

const effect = "The quota, keys, events, holds and grants go. The daily totals pass to a random id, so sums do not change.";

const erase = (user) => openDialog({
  title: `Erase ${user}?`,
  intro: `${effect} This cannot be undone.`,
  content: field("Type the user’s id to confirm", input("user_id", { required: true })),
  action: "Erase for good",
  danger: true,
  async submit() {
    if (valueOf("user_id") !== String(user)) throw new Problem("That is not this user’s id.", { field: "user_id" });
    const { erased_as: successor } = await write("DELETE", `users/${segment(user)}`);
    return `Erased. The totals are now those of ${successor}`;
  },
});

export const erasureCard = (user) => card("Erasure", button("Erase user…", { id: "erase", class: "danger" }, () => erase(user)), muted(effect));
