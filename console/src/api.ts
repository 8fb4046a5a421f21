import type { Operation, Outcome, Page, Sandbox } from "./types";

const TOKEN_KEY = "spaceport.token";

// Storage, unlike a cookie, is this port's alone, and the browser never sends it unasked.
export const token = {
  get: () => localStorage.getItem(TOKEN_KEY),
  set: (value: string) => localStorage.setItem(TOKEN_KEY, value),
  forget: () => localStorage.removeItem(TOKEN_KEY),
};

// Gets "refused", with the cause, when the token is no good any more.
export const tokenEvents = new EventTarget();

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export interface Options {
  json?: unknown;
  body?: Blob;
  headers?: Record<string, string>;
  anonymous?: boolean; // The token is not added, and a 401 does not sign the browser out.
}

export async function send(method: string, path: string, options: Options = {}): Promise<Response> {
  const headers = new Headers(options.headers);
  const used = options.anonymous ? null : token.get();
  if (used) headers.set("Authorization", `Bearer ${used}`);
  if (options.json !== undefined) headers.set("Content-Type", "application/json");
  const body = options.body ?? JSON.stringify(options.json);
  const reply = await fetch(path, { method, headers, body, cache: "no-store", credentials: "omit" }).catch(() => {
    throw new ApiError(0, "The server cannot be reached.");
  });
  if (reply.ok) return reply;
  const fault = (await reply.json().catch(() => ({}))) as { message?: string };
  const message = fault.message ?? `The server answered ${reply.status}.`;
  if (reply.status === 401 && used && used === token.get()) {
    tokenEvents.dispatchEvent(new CustomEvent("refused", { detail: message }));
  }
  throw new ApiError(reply.status, message);
}

export async function call<Reply>(method: string, path: string, options?: Options): Promise<Reply> {
  return (await (await send(method, path, options)).json()) as Reply;
}

export const get = <Reply>(path: string) => call<Reply>("GET", path);
export const post = <Reply>(path: string, json: unknown) => call<Reply>("POST", path, { json });

const PAGE_ITEMS = 1000;

// As many as one page holds.
export const list = <Item>(path: string) => get<Page<Item>>(`${path}?limit=${PAGE_ITEMS}`);

// Starts an operation, and gives its result once it has succeeded.
export async function complete(method: string, path: string, json?: unknown): Promise<Outcome> {
  const accepted = await call<{ operation_id: string; operation?: Operation }>(method, path, {
    json,
    headers: { Prefer: "wait" },
  });
  let operation = accepted.operation;
  while (!operation?.completed_at) {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    operation = await get<Operation>(`/v1/operations/${accepted.operation_id}`);
  }
  if (operation.terminal_error) throw new Error(operation.terminal_error.message);
  return operation.result ?? {};
}

export const sandboxPath = (id: string) => `/v1/sandboxes/${id}`;
export const describe = (id: string) => get<Sandbox>(`${sandboxPath(id)}?include_deleted=true`);
export const query = (values: Record<string, string>) => `?${new URLSearchParams(values).toString()}`;
export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));
