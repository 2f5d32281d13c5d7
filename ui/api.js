// Calls to the server, and the key that signs them.

const userKeyPrefix = "mtr_";
const storedKeyName = "meterd.key";
const replyTimeoutMs = 60_000;
const keyRefusals = [401, 403];

// A Problem is a failure in words that are fit to show.
export class Problem extends Error {
  constructor(message, { status = 0, field = "" } = {}) {
    super(message);
    this.status = status;
    this.field = field;
  }

  get refusesKey() {
    return keyRefusals.includes(this.status);
  }
}

let session = null;
let clockSkewMs = 0;

export const isSignedIn = () => session !== null;
export const isAdmin = () => session?.admin === true;
export const serverNow = () => Date.now() + clockSkewMs;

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

export async function signIn(key, admin = !key.startsWith(userKeyPrefix)) {
  const candidate = newSession(key, admin);
  try {
    await request(admin ? "plans" : "me", { as: candidate });
  } catch (problem) {
    // An operator is free to choose an admin key that looks like a user's.
    if (problem.refusesKey && !admin) return signIn(key, true);
    throw problem;
  }
  session = candidate;
  withTabStorage((storage) => storage.setItem(storedKeyName, JSON.stringify({ key, admin })));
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

async function problemOf(response) {
  const { status } = response;
  const { detail, field } = (await response.json().catch(() => null)) ?? {};
  if (keyRefusals.includes(status)) return new Problem("That key is no longer accepted. Sign in with a current one.", { status });
  if (detail) return new Problem(detail, { status, field });
  if (status === 429) {
    return new Problem(`Too many requests. Try again in ${response.headers.get("Retry-After") ?? "a few"} seconds.`, { status });
  }
  return new Problem(`The server answered with status ${status}. Try again in a moment.`, { status });
}

// send throws a Problem, or an AbortError if the reply is no longer wanted.
async function send(path, { as = session, method = "GET", query = {}, body, signals, read, unreadable }) {
  const url = new URL(path, document.baseURI);
  url.search = new URLSearchParams(query);
  const signal = AbortSignal.any([as.ended.signal, ...signals]);
  const failWith = (message) => (error) => {
    throw error.name === "AbortError" && signal.reason?.name === "AbortError" ? error : new Problem(message);
  };
  // A redirect would carry the key to wherever it points.
  const response = await fetch(url, { method, headers: as.headers, body, signal, cache: "no-store", redirect: "error" })
    .catch(failWith("The server cannot be reached. Check that meterd is running, and try again."));
  clockSkewMs = Date.parse(response.headers.get("Date")) - Date.now() || 0;
  if (!response.ok) throw await problemOf(response);
  return read(response).catch(failWith(unreadable));
}

// The sum of many days can pass 2^53, where a Number would drop digits.
function keepDigits(_name, value, context) {
  return typeof value === "number" && value > Number.MAX_SAFE_INTEGER && context ? BigInt(context.source) : value;
}

export function request(path, { signal, body, ...options } = {}) {
  return send(path, {
    ...options,
    body: body && JSON.stringify(body),
    signals: [AbortSignal.timeout(replyTimeoutMs), signal].filter(Boolean),
    read: async (response) => (response.status === 204 ? null : JSON.parse(await response.text(), keepDigits)),
    unreadable: "The server’s reply could not be read. Try again.",
  });
}

// fetchFile resolves only when the last byte is in, so a part is never taken for the whole.
export function fetchFile(path, query) {
  return send(path, {
    query,
    signals: [],
    read: (response) => response.blob(),
    unreadable: "The download was cut off, so nothing was saved. Try again.",
  });
}

// A browser resolves . and .. however they are escaped, so the server would never see them to refuse them.
function pathSegment(user) {
  if (user === "." || user === "..") throw new Problem("A user id cannot be one dot or two.");
  return encodeURIComponent(user);
}

export const quotaPath = (user) => `quotas/${pathSegment(user)}`;
export const breakdownPath = (user) => `usage/${pathSegment(user)}/breakdown`;
