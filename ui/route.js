// What the page shows lives in the URL's fragment, so that links, reloads and the back button work.

export const currentRoute = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

const linkTo = (route) => `#${new URLSearchParams(Object.entries(route).filter(([, value]) => value))}`;

// linkWith leads to the same view with some things changed.
export const linkWith = (changes) => linkTo({ ...currentRoute(), ...changes });

// userLink keeps the range. With no user, it leads to the overview.
export function userLink(user, more = {}) {
  const { range, from, to } = currentRoute();
  return linkTo({ user, range, from, to, ...more });
}

// follow loads a link anew even when it is the current one.
export function follow(link) {
  if (link === (location.hash || "#")) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = link;
}
