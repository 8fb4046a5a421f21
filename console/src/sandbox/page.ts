// One sandbox: its state, what can be done to it, and its tabs.
import { complete, describe, sandboxPath } from "../api";
import { ask, field, notify, perform } from "../dialogs";
import { type Child, h } from "../dom";
import { capitalized, nameOf, plural } from "../format";
import { live } from "../live";
import { action, badge, problem, type View } from "../parts";
import type { Sandbox } from "../types";
import { egressTab } from "./egress";
import { filesTab } from "./files";
import { linkTo } from "./links";
import { overviewTab } from "./overview";
import { terminalTab } from "./terminal";
import { timelineTab } from "./timeline";

const TABS = { overview: overviewTab, terminal: terminalTab, files: filesTab, timeline: timelineTab, egress: egressTab };
type Tab = keyof typeof TABS;
const TAB_NAMES = Object.keys(TABS) as Tab[];

const CHANGES = [
  { verb: "pause", doing: "Pausing", from: ["running"] },
  { verb: "wake", doing: "Waking", from: ["paused", "suspended"] },
  { verb: "suspend", doing: "Suspending", from: ["running", "paused"] },
  { verb: "start", doing: "Starting", from: ["stopped", "failed"] },
];

async function takeSnapshot(sandbox: Sandbox): Promise<void> {
  const form = await ask(
    { title: "Take a snapshot", verb: "Take snapshot" },
    h("p", {}, "It holds the memory, processes and disk. One with a label outlives its sandbox."),
    field("Label (optional)", h("input", { name: "label", autocomplete: "off" })),
  );
  if (!form) return;
  await perform(`Taking a snapshot of ${nameOf(sandbox)}`, async () => {
    await complete("POST", `${sandboxPath(sandbox.id)}:checkpoint`, { label: form.label?.trim() || undefined });
    notify("The snapshot is in the timeline.");
  });
}

async function fork(sandbox: Sandbox): Promise<void> {
  const form = await ask(
    { title: `Fork ${nameOf(sandbox)}`, verb: "Fork" },
    h("p", {}, "Each copy starts with its memory, processes and disk as they are now."),
    field("Copies", h("input", { type: "number", name: "count", value: 1, min: 1, required: true })),
  );
  if (!form) return;
  await perform(`Forking ${nameOf(sandbox)}`, async () => {
    const { results = [] } = await complete("POST", `${sandboxPath(sandbox.id)}:fork`, { count: Number(form.count) });
    const errors = results.flatMap(({ error }) => error ?? []);
    if (errors[0]) throw new Error(`${errors.length} of ${results.length} did not start: ${errors[0].message}`);
    notify(`Made ${plural(results.length, "copy", "copies")}; see the timeline.`);
  });
}

async function remove(sandbox: Sandbox): Promise<void> {
  const text = "Its processes, its files and its snapshots without a label go with it.";
  if (!(await ask({ title: `Delete ${nameOf(sandbox)}?`, verb: "Delete", dangerous: true }, h("p", {}, text)))) return;
  await perform(`Deleting ${nameOf(sandbox)}`, async () => {
    await complete("DELETE", sandboxPath(sandbox.id));
    if (location.hash.startsWith(linkTo(sandbox.id))) location.hash = "#/sandboxes";
  });
}

function actionsFor(sandbox: Sandbox): Child {
  const change = (verb: string, doing: string) =>
    perform(`${doing} ${nameOf(sandbox)}`, () => complete("POST", `${sandboxPath(sandbox.id)}:${verb}`));
  return [
    CHANGES.filter(({ from }) => from.includes(sandbox.state)).map(({ verb, doing }) =>
      action(capitalized(verb), () => change(verb, doing)),
    ),
    action("Snapshot", () => takeSnapshot(sandbox)),
    action("Fork", () => fork(sandbox)),
    action("Delete", () => remove(sandbox), "warning"),
  ];
}

function drawHeading(sandbox: Sandbox): Child {
  document.title = `${nameOf(sandbox)} · Spaceport`;
  const title = h("div", { class: "title" }, h("h1", {}, nameOf(sandbox)), badge(sandbox.state));
  return [
    h(
      "header",
      { class: "heading" },
      h("div", {}, title, h("div", { class: "id" }, sandbox.id)),
      h("div", { class: "actions" }, sandbox.state !== "deleted" && actionsFor(sandbox)),
    ),
    sandbox.failure_message && problem(sandbox.failure_message),
  ];
}

export function sandboxPage(id: string): View {
  return (signal) => {
    const links = TAB_NAMES.map((name) => h("a", { href: linkTo(id, name) }, capitalized(name)));
    const body = h("div");
    const tabs = h("div", { class: "stack", hidden: true }, h("nav", { class: "tabs", "aria-label": "Sandbox" }, links), body);
    let tabLife = new AbortController();
    // Its shell lives on while other tabs are looked at.
    let terminal: HTMLElement | undefined;

    const showTab = () => {
      if (tabs.hidden) return;
      const name = TAB_NAMES.find((candidate) => candidate === location.hash.split(/[/?]/)[3]) ?? "overview";
      for (const link of links) link.ariaCurrent = link.hash === linkTo(id, name) ? "page" : null;
      tabLife.abort();
      tabLife = new AbortController();
      body.replaceChildren(name === "terminal" ? (terminal ??= terminalTab(id, signal)) : TABS[name](id, tabLife.signal));
    };
    addEventListener("hashchange", showTab, { signal });
    signal.addEventListener("abort", () => tabLife.abort());

    const heading = live(signal, () => describe(id), (sandbox) => {
      // Only a sandbox that exists has tabs.
      if (tabs.hidden) {
        tabs.hidden = false;
        showTab();
      }
      return drawHeading(sandbox);
    });
    return h("div", { class: "stack" }, heading.element, tabs);
  };
}
