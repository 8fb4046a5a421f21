// Reading a file counts as use of a sandbox and may wake it, so this tab loads only when asked to.
import { ApiError, messageOf, post, query, sandboxPath, send } from "../api";
import { ask, perform, performOnce } from "../dialogs";
import { type Child, h } from "../dom";
import { bytes, plural } from "../format";
import { action, button, code, empty, loading, muted, problem, table, when } from "../parts";
import { linkToFile } from "./links";

const PREVIEW_BYTES = 256 * 1024;
const MOST_ROWS = 2000;

interface Entry {
  path: string;
  name: string;
  file_type: "file" | "directory" | "symlink" | "other";
  size_bytes: number;
  mode: number;
  modified_at: string;
  symlink_target: string | null;
}

const contentPath = (id: string, path: string) => `${sandboxPath(id)}/files/content${query({ path })}`;

function download(id: string, entry: Entry): Promise<void> {
  return performOnce(`Downloading ${entry.name}`, async () => {
    const content = await (await send("GET", contentPath(id, entry.path))).blob();
    // The address is of this origin, so its type must be one that no browser renders.
    const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
    h("a", { href, download: entry.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
}

function upload(id: string, folder: Entry, entries: Entry[], refresh: () => Promise<void>): void {
  const sendAll = async (files: File[]) => {
    const taken = files.map(({ name }) => name).filter((name) => entries.some((entry) => entry.name === name));
    const question = { title: `Replace ${plural(taken.length, "file")}?`, verb: "Replace", dangerous: true };
    if (taken.length > 0 && !(await ask(question, h("p", {}, taken.join(", "))))) return;
    await perform(`Uploading to ${folder.path}`, async () => {
      for (const body of files) await send("PUT", contentPath(id, `${folder.path}/${body.name}`), { body });
    });
    await refresh();
  };
  const picker = h("input", { type: "file", multiple: true, onchange: () => void sendAll([...(picker.files ?? [])]) });
  picker.click();
}

function breadcrumbs(id: string, path: string): HTMLElement {
  const names = path.split("/").filter(Boolean);
  const link = (name: string, depth: number) => h("a", { href: linkToFile(id, `/${names.slice(0, depth).join("/")}`) }, name);
  return h(
    "nav",
    { class: "path", "aria-label": "Path" },
    link("/", 0),
    names.map((name, index) => [index > 0 && muted("/"), link(name, index + 1)]),
  );
}

function permissions(mode: number): string {
  return [..."rwxrwxrwx"].map((letter, index) => (mode & (0o400 >> index) ? letter : "-")).join("");
}

function drawFolder(id: string, entries: Entry[]): Child {
  if (entries.length === 0) return empty("This folder is empty", "Upload a file, or copy one in with ", code("space cp"), ".");
  const rank = ({ file_type }: Entry) => (file_type === "directory" ? 0 : 1);
  entries.sort((first, second) => rank(first) - rank(second) || first.name.localeCompare(second.name));
  const name = (entry: Entry) => [
    h("a", { href: linkToFile(id, entry.path), class: `entry ${entry.file_type}` }, entry.name),
    entry.symlink_target && muted(` → ${entry.symlink_target}`),
  ];
  return [
    table(entries.slice(0, MOST_ROWS), ({ path }) => path, [
      { title: "Name", style: "wrap", cell: name },
      { title: "Size", style: "number", cell: (entry) => entry.file_type === "file" && bytes(entry.size_bytes) },
      { title: "Mode", cell: ({ mode }) => h("span", { class: "mono muted" }, permissions(mode)) },
      { title: "Changed", cell: ({ modified_at }) => when(modified_at) },
    ]),
    entries.length > MOST_ROWS && h("p", { class: "muted" }, `The first ${MOST_ROWS} of ${entries.length} are shown.`),
  ];
}

async function drawFile(id: string, { path, file_type }: Entry): Promise<Child> {
  if (file_type === "other") return empty("This is no regular file", "It is a device, a pipe or a socket.");
  const reply = await send("POST", `${sandboxPath(id)}/files:read`, { json: { path, length: PREVIEW_BYTES + 1 } });
  const content = new Uint8Array(await reply.arrayBuffer());
  if (content.length === 0) return empty("This file is empty");
  if (content.includes(0)) return empty("This file is not text", "Download it to open it.");
  return [
    h("pre", { class: "card preview", tabindex: 0 }, new TextDecoder().decode(content.subarray(0, PREVIEW_BYTES))),
    content.length > PREVIEW_BYTES && h("p", { class: "muted" }, `The first ${bytes(PREVIEW_BYTES)} are shown.`),
  ];
}

interface Shown {
  path: string;
  tool?: HTMLElement;
  content: Child;
}

async function open(id: string, path: string, refresh: () => Promise<void>): Promise<Shown> {
  const { entry } = await post<{ entry: Entry }>(`${sandboxPath(id)}/files:stat`, { path });
  const listFolder = () => post<{ entries: Entry[] }>(`${sandboxPath(id)}/files:list`, { path });
  // If a link cannot be listed, it leads to a file, or reading it will say what is wrong.
  const linked = entry.file_type === "symlink" ? await listFolder().catch(() => null) : null;
  const folder = entry.file_type === "directory" ? await listFolder() : linked;
  if (!folder) return { path: entry.path, tool: button("Download", () => download(id, entry)), content: await drawFile(id, entry) };
  const tool = action("Upload", () => upload(id, entry, folder.entries, refresh));
  return { path: entry.path, tool, content: drawFolder(id, folder.entries) };
}

function drawFailure(error: unknown): HTMLElement {
  const state = error instanceof ApiError && error.sandboxState;
  return state ? empty(`This sandbox is ${state}`, "Its files are shown while it runs.") : problem(messageOf(error));
}

export function filesTab(id: string, signal: AbortSignal): HTMLElement {
  const wanted = new URLSearchParams(location.hash.split("?")[1]).get("path") ?? ".";
  const element = h("div", { class: "stack", tabindex: -1 }, loading());
  const refresh = async (): Promise<void> => {
    if (signal.aborted) return;
    const { path, tool, content } = await open(id, wanted, refresh).catch(
      (error: unknown): Shown => ({ path: wanted === "." ? "" : wanted, content: drawFailure(error) }),
    );
    const tools = h("div", { class: "actions" }, tool, button("Refresh", refresh));
    element.replaceChildren(h("div", { class: "heading" }, breadcrumbs(id, path), tools), h("div", { class: "stack" }, content));
    // The link or button that had the focus has just been replaced.
    if (document.activeElement === document.body) element.focus({ preventScroll: true });
  };
  void refresh();
  return element;
}
