import type { operations } from "./generated/schema.js";

type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : never;
type OrEmpty<T> = [T] extends [never] ? {} : T;
type Part<Id extends keyof operations, Place extends "query" | "path"> = OrEmpty<
  NonNullable<operations[Id]["parameters"][Place]>
>;

/** An operation's arguments, whether they travel in the body, the query or the path. */
export type Arguments<Id extends keyof operations> = OrEmpty<Json<NonNullable<operations[Id]["requestBody"]>>> &
  Part<Id, "query"> &
  Part<Id, "path">;

/** What an operation returns. */
export type Result<Id extends keyof operations> = operations[Id]["responses"] extends { 200: infer Reply }
  ? Json<Reply>
  : void;

export type Parameters<Id extends keyof operations> =
  {} extends Arguments<Id> ? [args?: Arguments<Id>, options?: CallOptions] : [args: Arguments<Id>, options?: CallOptions];

export interface CallOptions {
  /** Ends the call early, as `AbortSignal.timeout(5000)` does. */
  signal?: AbortSignal;
}

export interface ClientOptions {
  /** Such as `http://127.0.0.1:8700`. */
  url: string;
  /** From `memroute token create`. */
  token: string;
  /** For your own certificates, proxy or retries. */
  fetch?: typeof fetch;
}

/** The server refused a call. A server that cannot be reached gives the error of `fetch` itself. */
export class MemrouteError extends Error {
  override readonly name = "MemrouteError";

  constructor(
    /** The HTTP status. After 503, send the call again. */
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** Sends the calls of `Client`, whose methods are generated. */
export class Connection {
  readonly #options: ClientOptions;

  constructor(options: ClientOptions) {
    this.#options = { ...options, url: options.url.replace(/(\/v1)?\/*$/, "") };
  }

  protected async call<T>(method: string, path: string, args: object = {}, options: CallOptions = {}): Promise<T> {
    const { url: base, token, fetch: send = fetch } = this.#options;
    const rest: Record<string, unknown> = { ...args };
    const filled = path.replace(/\{(\w+)\}/g, (_, name: string) => {
      const value = String(rest[name]);
      delete rest[name];
      if (/^\.{0,2}$|\//.test(value)) {
        // These would reach another route.
        throw new MemrouteError(404, `${name}: there is none called "${value}"`);
      }
      return encodeURIComponent(value);
    });
    const url = new URL(base + filled);
    for (const [name, value] of method === "POST" ? [] : Object.entries(rest)) {
      for (const each of [value ?? []].flat()) url.searchParams.append(name, String(each));
    }
    const reply = await send(url, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: method === "POST" ? JSON.stringify(rest) : undefined,
      signal: options.signal,
    });
    if (reply.status === 204) return undefined as T;
    if (!reply.headers.get("content-type")?.startsWith("application/json")) {
      throw new MemrouteError(reply.status, `${url.host} answered HTTP ${reply.status}, and not as memroute does`);
    }
    const body = (await reply.json()) as T & { detail?: string };
    if (!reply.ok) throw new MemrouteError(reply.status, body.detail ?? `HTTP ${reply.status}`);
    return body;
  }
}
