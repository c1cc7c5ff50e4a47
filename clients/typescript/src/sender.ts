/** Where and when a call is sent, and what each answer means. */

import { InputError, NotPendingError, ServiceError } from "./errors.js";

/** Just beyond the time after which the service itself says 503. */
const ATTEMPT_MS = 12_000;
const LONGEST_RETRY_AFTER_MS = 30_000;
const WORTH_RETRYING = [408, 429, 502, 503, 504];
const NOT_PENDING = "urn:tightrope:not-pending";

export interface ClientOptions {
  token?: string | undefined;
  /** How long one call may take, with all its retries. By default, 30,000. */
  timeoutMs?: number | undefined;
}

export interface CallOptions {
  /** Stops the call, which may or may not have been carried out. */
  signal?: AbortSignal | undefined;
  /** By default, a new one for each call. Give your own to make your own retries count once too. */
  idempotencyKey?: string | undefined;
}

interface Answer {
  status: number;
  text: string;
  retryAfter: string;
}

export class Sender {
  readonly #replicas: string[];
  readonly #headers: Record<string, string> = { "Content-Type": "application/json" };
  readonly #timeoutMs: number;
  /** The replica to try first. */
  #turn = 0;

  constructor(urls: readonly string[], policy: string, { token, timeoutMs = 30_000 }: ClientOptions) {
    if (!policy) throw new InputError("policy must be a name");
    if (!(Number.isFinite(timeoutMs) && timeoutMs > 0)) throw new InputError("timeoutMs must be above 0");
    if (token && !/^[!-~]+$/.test(token)) throw new InputError("token must be printable ASCII, with no spaces");
    if (token) this.#headers["Authorization"] = `Bearer ${token}`;
    const path = `/v1/policies/${encodeURIComponent(policy)}`;
    this.#replicas = (urls.length ? urls : [""]).map((url) => base(url) + path);
    this.#timeoutMs = timeoutMs;
  }

  /** Every try has the same idempotency key and the same bytes, so the call counts once. */
  async send<Result>(method: string, path: string, body: object | null, options: CallOptions): Promise<Result> {
    const headers = { ...this.#headers, "Idempotency-Key": checkedKey(options.idempotencyKey ?? newKey()) };
    const request: RequestInit = { method, headers, body: body && encoded(body), redirect: "manual" };
    const deadline = performance.now() + this.#timeoutMs;
    const notBefore = this.#replicas.map(() => 0);
    for (let turn = this.#turn, backoff = 4; ; backoff = Math.min(2 * backoff, 1000)) {
      const limit = Math.min(deadline - performance.now(), ATTEMPT_MS);
      const answer = await exchange(this.#replicas[turn] + path, request, limit, options.signal);
      if (!(answer instanceof Error)) {
        if (answer.status >= 200 && answer.status < 300) return decoded(answer) as Result;
        if (!WORTH_RETRYING.includes(answer.status)) throw refusal(answer);
        notBefore[turn] = performance.now() + waitAskedFor(answer.retryAfter);
      }
      const earliest = performance.now() + backoff * (0.5 + Math.random());
      const start = Math.max(earliest, Math.min(...notBefore));
      do turn = (turn + 1) % notBefore.length;
      while (notBefore[turn] > start);
      this.#turn = turn;
      if (start >= deadline) {
        const cause = answer instanceof Error ? answer : refusal(answer);
        throw new ServiceError(`no answer within ${this.#timeoutMs} ms: ${cause.message}`);
      }
      await sleep(start - performance.now(), options.signal);
    }
  }
}

/** No message quotes a URL, which may hold a password. */
function base(text: string): string {
  const url = URL.canParse(text) ? new URL(text) : null;
  if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
    throw new InputError("url must be an address such as 'http://127.0.0.1:8080', with no user or password");
  }
  return url.origin + url.pathname.replace(/\/+$/, "");
}

/** Keys that start with the time lie together in the store's index, so they cost it fewer writes. */
function newKey(): string {
  return `${Math.floor(Date.now() / 1000).toString(16)}-${crypto.randomUUID()}`;
}

function checkedKey(key: string): string {
  if (!/^[ -~]{1,255}$/.test(key)) throw new InputError("idempotencyKey must be 1 to 255 printable ASCII characters");
  return key;
}

/** Left to itself, JSON would turn NaN into null, and so a bill into one that never came. */
function encoded(body: object): string {
  try {
    return JSON.stringify(body, function (this: Record<string, unknown>, name, value: unknown) {
      if (value === null && this[name] instanceof Date) throw new Error(`'${name}' is an invalid date`);
      if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`'${name}' is ${value}`);
      if (value instanceof Map || value instanceof Set) throw new Error(`'${name}' is a Map or a Set`);
      return ArrayBuffer.isView(value) ? Array.from(value as Float64Array) : value;
    });
  } catch (error) {
    throw new InputError(`the request cannot be sent as JSON: ${(error as Error).message}`);
  }
}

/** The limit covers the answer's body too. A failure is returned; only the caller's own abort is thrown. */
async function exchange(url: string, request: RequestInit, ms: number, signal?: AbortSignal): Promise<Answer | Error> {
  signal?.throwIfAborted();
  const attempt = new AbortController();
  const stop = () => attempt.abort(new Error("it timed out"));
  const timer = setTimeout(stop, Math.max(ms, 1));
  signal?.addEventListener("abort", stop);
  try {
    const response = await fetch(url, { ...request, signal: attempt.signal });
    const retryAfter = response.headers.get("Retry-After") ?? "";
    return { status: response.status, text: await response.text(), retryAfter };
  } catch (error) {
    signal?.throwIfAborted();
    const { message, cause } = error as Error & { cause?: Error };
    return new Error(cause?.message || message);
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener("abort", stop);
  }
}

/** An abort ends it early. */
function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : Math.max(ms, 0));
    signal?.addEventListener("abort", wake);
  });
}

/** The header is a number of seconds, or a date. Anything else asks for no wait. */
function waitAskedFor(retryAfter: string): number {
  const ms = Number.isNaN(Number(retryAfter)) ? Date.parse(retryAfter) - Date.now() : 1000 * Number(retryAfter);
  return Math.min(ms || 0, LONGEST_RETRY_AFTER_MS);
}

function parsed(text: string): Record<string, unknown> | null {
  try {
    const value: unknown = JSON.parse(text);
    return typeof value === "object" ? (value as Record<string, unknown> | null) : null;
  } catch {
    return null;
  }
}

function decoded(answer: Answer): object {
  const result = parsed(answer.text);
  if (result) return result;
  throw new ServiceError("the answer is not that of a served policy", answer.status);
}

function refusal({ status, text }: Answer): Error {
  const { type, detail } = parsed(text) ?? {};
  if (typeof detail !== "string") return new ServiceError(`the service answered ${status}`, status);
  if (type === NOT_PENDING) return new NotPendingError(detail, status);
  return new ([404, 413, 422].includes(status) ? InputError : ServiceError)(detail, status);
}
