// The Terminal tab: xterm.js, joined to a shell.
import { Terminal } from "xterm";

import { ApiError, messageOf } from "../api";
import { type Child, h, update } from "../dom";
import { capitalized } from "../format";
import { button, empty } from "../parts";
import { session } from "../session";
import { Backlog, SCROLLBACK_LINES } from "./backlog";
import { Shell } from "./shell";

const SCROLL_BAR_PIXELS = 16;
const CONNECTED = "Connected. Ctrl+M moves the focus out. Leaving this sandbox's page ends the shell.";

const OPTIONS = {
  rendererType: "dom",
  fontFamily: 'ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace',
  fontSize: 13,
  scrollback: SCROLLBACK_LINES,
  // What a guest prints is never a link.
  linkHandler: { activate: () => undefined },
  theme: {
    background: "#12151c",
    foreground: "#dde1ea",
    red: "#ff8787",
    green: "#69db7c",
    yellow: "#ffd43b",
    blue: "#74a9ff",
    brightBlue: "#91bbff",
  },
};

// Ctrl+M would only be another Enter, so it is free to be the keyboard's way out.
function leaveOnControlM(event: KeyboardEvent): boolean {
  if (!event.ctrlKey || event.key !== "m") return true;
  event.preventDefault();
  document.querySelector<HTMLElement>(".tabs [aria-current]")?.focus();
  return false;
}

// The server is away or busy, or the sandbox sleeps.
const mayPass = (error: unknown) => error instanceof ApiError && ([0, 409, 429].includes(error.status) || error.status >= 500);

function fit(terminal: Terminal, frame: HTMLElement): void {
  const row = frame.querySelector(".xterm-rows > div")?.getBoundingClientRect();
  if (!row?.width || !row.height) return;
  const cols = Math.floor(((frame.clientWidth - SCROLL_BAR_PIXELS) * terminal.cols) / row.width);
  const rows = Math.floor(frame.clientHeight / row.height);
  terminal.resize(Math.max(cols, 10), Math.max(rows, 2));
}

export function terminalTab(id: string, signal: AbortSignal): HTMLElement {
  if (session.role === "read-only") return empty("This sign-in is read-only", "A terminal needs a member's key.");
  const frame = h("div", { class: "glass" });
  const status = h("div", { class: "status", role: "status" });
  const terminal = new Terminal(OPTIONS);
  const size = () => ({ cols: terminal.cols, rows: terminal.rows });
  const output = new Backlog((text) => terminal.write(text), signal);
  const say = (text: string) => update(status, h("span", {}, text));
  const warn = (text: string, ...buttons: Child[]) => update(status, h("span", { class: "trouble" }, capitalized(text)), buttons);
  let shell: Shell | undefined;

  const closed = (cause: string, mayResume: boolean) =>
    warn(cause, mayResume && button("Reconnect", connect, "small"), button("New shell", begin, "small"));
  const connect = () => {
    say("Connecting…");
    shell?.connect(size()).catch((error: unknown) => closed(messageOf(error), mayPass(error)));
  };
  const hindered = (cause: string | null) => (cause ? warn(cause) : say(CONNECTED));
  const attached = () => {
    say(CONNECTED);
    shell?.resize(size());
    terminal.focus();
  };
  const begin = () => {
    shell?.hangUp();
    shell = new Shell(id, output, { attached, hindered, closed });
    connect();
  };

  let isAway = false;
  // It is first called once the frame is in the page, which xterm.js needs to measure its font.
  const observer = new ResizeObserver(() => {
    const wasAway = isAway;
    isAway = frame.clientWidth === 0;
    if (isAway) return;
    if (shell && wasAway) terminal.focus();
    if (!shell) {
      terminal.open(frame);
      terminal.attachCustomKeyEventHandler(leaveOnControlM);
      if (terminal.onData) terminal.onData((text) => shell?.type(text));
      else terminal.on?.("data", (text) => shell?.type(text));
    }
    const before = size();
    fit(terminal, frame);
    if (!shell) begin();
    // A resize counts as use, so coming back to this tab would otherwise wake the sandbox.
    else if (terminal.cols !== before.cols || terminal.rows !== before.rows) shell.resize(size());
  });
  observer.observe(frame);

  addEventListener("pagehide", () => shell?.hangUp(), { signal });
  signal.addEventListener("abort", () => {
    observer.disconnect();
    shell?.hangUp();
    if (shell) terminal.dispose();
  });
  return h("div", { class: "console" }, frame, status);
}
