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
  constructor(response, cause) {
    super(cause ?? `the service answered ${response.status}`);
    this.status = response.status;
    this.needsToken = response.headers.has("WWW-Authenticate");
  }
}

let clockOffsetMs = 0;

/** By the service's clock, since a phone's may be wrong. */
export const nowMs = () => Date.now() + clockOffsetMs;

export async function ask(path, body) {
  const response = await fetch(new URL(`api/v1/${path}`, ROOT), {
    method: body ? "POST" : "GET",
    headers: {
      ...(token() && { Authorization: `Bearer ${token()}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  }).catch(() => {
    throw new Error("the service does not answer");
  });
  const offsetMs = Date.parse(response.headers.get("Date")) - Date.now();
  clockOffsetMs = Math.abs(offsetMs) > 5000 ? offsetMs : 0;
  if (response.ok) return response.json();
  throw new Refusal(response, (await response.json().catch(() => ({}))).error);
}
