// Requests to the server. The token goes in a header, which no other site can make us send.

// A server that has not finished its answer by then is taken for hung.
const PATIENCE_SECONDS = 30;

export const session = { token: null, user: null, isManager: false, pools: [] };

// The server has answered, and said no.
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const poolPath = (name, rest = "") => `pools/${encodeURIComponent(name)}${rest}`;

// Gives the answer's `body` and `headers`.
export async function send(path, { patience = PATIENCE_SECONDS, signal, ...options } = {}) {
  const request = new AbortController();
  const abort = () => request.abort();
  const timer = patience && setTimeout(abort, patience * 1000);
  signal?.addEventListener("abort", abort);
  let response, text;
  try {
    response = await fetch(`v1/${path}`, { ...options, signal: request.signal, cache: "no-store" });
    text = await response.text();
  } catch {
    throw new Error("the cell server did not answer");
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  }
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const body = isJson && text ? JSON.parse(text) : null;
  if (!response.ok) throw new Refusal(body?.error ?? `status ${response.status}`, response.status);
  return { body, headers: response.headers };
}

export const get = async (path, options) => (await send(path, options)).body;

export async function change(method, path, body, { headers, ...options } = {}) {
  if (!session.token) throw new Refusal("you are signed out; sign in and try again", 403);
  return get(path, {
    ...options,
    method,
    body: body && JSON.stringify(body),
    headers: { ...headers, Authorization: `Bearer ${session.token}` },
  });
}

// An answer that is fetched beside the drawing: one request at a time, at once for a new
// question, and for the same one when the pool has changed, but only so often.
export class Lookup {
  #asked = {};
  #answered = {};
  #isBusy = false;

  constructor(restSeconds, onAnswer) {
    Object.assign(this, { restSeconds, onAnswer });
  }

  // Gives `value`, or `problem` and `status`, or neither before the first answer.
  of(question, version, path = question) {
    const age = (Date.now() - this.#asked.at) / 1000;
    const isStale = age > (version === this.#asked.version ? 10 : 1) * this.restSeconds;
    if (!this.#isBusy && (question !== this.#asked.question || isStale)) {
      this.#asked = { question, version, at: Date.now() };
      this.#fetch(question, path);
    }
    return this.#answered.question === question ? this.#answered : {};
  }

  async #fetch(question, path) {
    this.#isBusy = true;
    this.#answered = await get(path).then(
      (value) => ({ question, value }),
      (error) => ({ question, problem: error.message, status: error.status }),
    );
    this.#isBusy = false;
    this.onAnswer();
  }
}
