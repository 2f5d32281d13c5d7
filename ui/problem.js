// Failures, in words that are fit to show.

const keyRefusals = ["bad_admin_key", "bad_user_key", "forbidden"];

export class Problem extends Error {
  // Only meterd gives a code, so a status without one is a proxy's.
  constructor(message, { status = 0, code = "", field = "" } = {}) {
    super(message);
    Object.assign(this, { status, code, field });
  }

  get refusesKey() {
    return keyRefusals.includes(this.code);
  }

  // calling puts a subject in the place of the API's field name, with which the server starts.
  calling(subject) {
    const { code, field, message } = this;
    if (subject && code === "missing_field") return `${subject} is required.`;
    return subject && message.startsWith(`${field} `) ? subject + message.slice(field.length) : message;
  }
}

export const isAbandoned = (error) => error.name === "AbortError";

function statusText({ status, headers }) {
  if (status === 429) {
    const wait = Number(headers.get("Retry-After"));
    return `Too many requests (429). Try again in ${wait ? `${wait} s` : "a moment"}.`;
  }
  if (status === 401 || status === 403) return `A proxy in front of meterd refused this call (${status}). Ask whoever runs it to let the call through.`;
  if (status >= 502) return `The proxy got no answer from meterd (${status}). Check that meterd is running, and try again.`;
  return `The server answered with status ${status}. Try again in a moment.`;
}

// A detail that is about a field starts with the field's name, which must keep its spelling.
const asSentence = (detail, field) => `${field ? detail : detail[0].toUpperCase() + detail.slice(1)}.`;

export async function problemOf(response) {
  const { detail, code, field } = (await response.json().catch(() => null)) ?? {};
  return new Problem(code && detail ? asSentence(detail, field) : statusText(response), { status: response.status, code, field });
}
