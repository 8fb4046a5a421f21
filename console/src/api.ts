// Requests to the control port, with this browser's token.
import type { Fault, Operation, Outcome, Page, Sandbox } from "./types";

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
    readonly sandboxState?: string, // Only if the cause is that the sandbox does not run.
  ) {
    super(message);
  }
}

// The server names a sandbox by its id, which says nothing on that sandbox's own page.
export function errorFrom(status: number, { message, details }: Partial<Fault>): ApiError {
  const detail = (name: string) => details?.find(({ key }) => key === name)?.value;
  const state = detail("reason") === "sandbox_not_running" ? detail("state") : undefined;
  if (state) return new ApiError(status, state === "deleting" ? "the sandbox was deleted" : `the sandbox is ${state}`, state);
  return new ApiError(status, message ?? `the server answered ${status}`);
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
  const error = errorFrom(reply.status, (await reply.json().catch(() => ({}))) as Partial<Fault>);
  if (reply.status === 401 && used && used === token.get()) {
    tokenEvents.dispatchEvent(new CustomEvent("refused", { detail: error.message }));
  }
  throw error;
}

export async function call<Reply>(method: string, path: string, options?: Options): Promise<Reply> {
  return (await (await send(method, path, options)).json()) as Reply;
}

export const get = <Reply>(path: string) => call<Reply>("GET", path);
export const post = <Reply>(path: string, json: unknown) => call<Reply>("POST", path, { json });

export const PAGE_ITEMS = 1000;
const POLL_MS = 1000;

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
    await sleep(POLL_MS);
    operation = await get<Operation>(`/v1/operations/${accepted.operation_id}`);
  }
  if (operation.terminal_error) throw new Error(operation.terminal_error.message);
  return operation.result ?? {};
}

export const sleep = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));
export const sandboxPath = (id: string) => `/v1/sandboxes/${id}`;
export const describe = (id: string) => get<Sandbox>(`${sandboxPath(id)}?include_deleted=true`);
export const query = (values: Record<string, string>) => `?${new URLSearchParams(values).toString()}`;
export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));
