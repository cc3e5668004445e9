// Talks to the service, and holds the token.

export const ROOT = new URL("..", import.meta.url);

const TOKEN_KEY = "rackwatch.token";
const PATIENCE_MS = 20000;

export const token = () => sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY);

export function keepToken(value, lasting) {
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(TOKEN_KEY);
  if (value) (lasting ? localStorage : sessionStorage).setItem(TOKEN_KEY, value);
}

export class Refusal extends Error {
  constructor(response, cause, hadToken) {
    super(cause ?? `the service answered ${response.status}`);
    this.status = response.status;
    this.hadToken = hadToken;
    this.needsToken = response.headers.has("WWW-Authenticate");
  }
}

let clockOffsetMs = 0;

/** By the service's clock, since a phone's may be wrong. */
export const nowMs = () => Date.now() + clockOffsetMs;

/** `path` with those of `query` that have a value. */
export const withQuery = (path, query) => `${path}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;

/** With a `body`, it posts. */
export async function ask(path, body, { bearer = token(), patienceMs = PATIENCE_MS } = {}) {
  const response = await fetch(new URL(`api/v1/${path}`, ROOT), {
    method: body ? "POST" : "GET",
    headers: {
      ...(bearer && { Authorization: `Bearer ${bearer}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(patienceMs),
  }).catch(() => {
    throw new Error("the service does not answer");
  });
  const offsetMs = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffsetMs = Math.abs(offsetMs) > 5000 ? offsetMs : 0;
  if (response.ok) return response.json();
  if (response.status === 401 && bearer === token()) keepToken(null); // It has been revoked.
  throw new Refusal(response, (await response.json().catch(() => ({}))).error, Boolean(bearer));
}
