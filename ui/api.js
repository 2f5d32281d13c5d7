// Calls to the server, and the key that signs them.

import { setClock } from "./clock.js";
import { sayIfSlow } from "./notices.js";
import { Problem, isAbandoned, problemOf } from "./problem.js";

const userKeyPrefix = "mtr_";
const storedKeyName = "meterd.key";
const replyTimeoutMs = 60_000;

let session = null;
let reads = new AbortController();

export const isSignedIn = () => session !== null;
export const isAdmin = () => session?.admin === true;

// A browser may forbid storage; the key then lasts until the page is reloaded.
function withTabStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function newSession(key, admin) {
  // A header holds bytes, and fetch throws on any character above 255.
  const bytes = Array.from(new TextEncoder().encode(key), (byte) => String.fromCharCode(byte)).join("");
  return { admin, headers: { [admin ? "X-Admin-Key" : "X-API-Key"]: bytes }, ended: new AbortController() };
}

async function signInAs(key, admin) {
  const candidate = newSession(key, admin);
  await request(admin ? "plans" : "me", { as: candidate });
  session = candidate;
  withTabStorage((storage) => storage.setItem(storedKeyName, JSON.stringify({ key, admin })));
}

// signIn tries the likelier role first. An admin key may look like a user's, and a key that was moved in may look like anything.
export async function signIn(key) {
  const admin = !key.startsWith(userKeyPrefix);
  const isRefusal = ({ status }) => status === 401 || status === 403;
  try {
    await signInAs(key, admin);
  } catch (first) {
    if (!isRefusal(first)) throw first;
    await signInAs(key, !admin).catch((second) => {
      throw isRefusal(second) ? first : second;
    });
  }
}

// resumeSession takes up the key of this tab after a reload. The first call checks it.
export function resumeSession() {
  const stored = withTabStorage((storage) => JSON.parse(storage.getItem(storedKeyName)));
  if (stored) session = newSession(stored.key, stored.admin);
}

// signOut also cancels every call that is under way.
export function signOut() {
  session?.ended.abort();
  session = null;
  withTabStorage((storage) => storage.removeItem(storedKeyName));
}

// abandonReads hangs up on what was asked for a view that is no longer wanted. Writes and downloads go on.
export function abandonReads() {
  reads.abort();
  reads = new AbortController();
}

// send throws a Problem, or an AbortError if the reply is no longer wanted.
async function send(path, { as = session, method = "GET", query = {}, body, signals, read, unreadable }) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const signal = AbortSignal.any([as.ended.signal, ...signals]);
  const failWith = (message) => () => {
    if (!signal.aborted) throw new Problem(message);
    throw isAbandoned(signal.reason) ? signal.reason : new Problem("The server did not answer within a minute. Try again.");
  };
  // A redirect would carry the key to wherever it points.
  const response = await fetch(url, { method, headers: as.headers, body, signal, cache: "no-store", redirect: "error" })
    .catch(failWith("The server cannot be reached. Check that meterd is running, and try again."));
  setClock(response.headers.get("Date"));
  if (!response.ok) throw await problemOf(response);
  return read(response).catch(failWith(unreadable));
}

// The sum of many days can pass 2^53, where a Number would drop digits.
function keepDigits(_name, value, context) {
  return typeof value === "number" && value > Number.MAX_SAFE_INTEGER && context ? BigInt(context.source) : value;
}

export function request(path, { body, signals = [reads.signal], ...options } = {}) {
  return sayIfSlow(send(path, {
    ...options,
    body: body && JSON.stringify(body),
    signals: [AbortSignal.timeout(replyTimeoutMs), ...signals],
    read: async (response) => (response.status === 204 ? null : JSON.parse(await response.text(), keepDigits)),
    unreadable: "The server’s reply could not be read. Try again.",
  }));
}

// write marks a failure after which the change may have been stored all the same.
export async function write(method, path, body) {
  try {
    return await request(path, { method, body, signals: [] });
  } catch (problem) {
    problem.mayBeStored = problem.status === 0 || problem.status >= 500;
    throw problem;
  }
}

// fetchExport resolves only when the last byte is in, so a part is never taken for the whole.
export function fetchExport(query, { toSave }) {
  return sayIfSlow(send("usage/export", {
    query,
    signals: toSave ? [] : [reads.signal],
    read: async (response) => ({ content: await response.blob(), closedThrough: response.headers.get("X-Closed-Through") }),
    unreadable: "The download was cut off, so nothing was saved. Try again.",
  }));
}

// segment escapes a name for a path. A browser resolves . and .. however they are escaped, so the server would never see them.
export function segment(name) {
  if (name === "." || name === "..") throw new Problem("An id or name cannot be one dot or two.");
  return encodeURIComponent(name);
}

export const readStatus = (user) => request(isAdmin() ? `quotas/${segment(user)}` : "me");

// Any user's status tells the server's day and zone, without the overview's pass over all users.
export const readCalendar = () => readStatus(1);
