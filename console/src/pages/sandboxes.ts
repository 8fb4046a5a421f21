import { complete, list } from "../api";
import { ask, checkbox, field, perform } from "../dialogs";
import { type Child, h } from "../dom";
import { nameOf, plural, shortId } from "../format";
import { live } from "../live";
import { action, badge, code, empty, heading, search, table, type View, when } from "../parts";
import { labelsOf, linkTo, sandboxLink } from "../sandbox/links";
import type { Page, Sandbox, Template } from "../types";

const MOST_ROWS = 200;

async function create(): Promise<void> {
  const names = h("datalist", { id: "templates" });
  // These are only suggestions.
  list<Template>("/v1/templates").then(
    ({ data }) => names.append(...data.map(({ name }) => h("option", { value: name }))),
    () => undefined,
  );
  const form = await ask(
    { title: "New sandbox", verb: "Create" },
    field("Name (optional)", h("input", { name: "name", autocomplete: "off" })),
    field("Template", h("input", { name: "template", value: "base", list: "templates", required: true })),
    names,
    checkbox("online", "Let it reach the public internet", true),
  );
  if (!form) return;
  const place = location.hash;
  await perform(`Creating ${form.name || "a sandbox"}`, async () => {
    const { sandbox_id = "" } = await complete("POST", "/v1/sandboxes", {
      template: form.template?.trim(),
      name: form.name?.trim() || undefined,
      network_policy: form.online ? undefined : { egress: { default_action: "deny" } },
    });
    // To be taken away from another sandbox's page would end its shell.
    if (location.hash === place) location.hash = linkTo(sandbox_id);
  });
}

function tally(sandboxes: Sandbox[]): string {
  const counts = new Map<string, number>();
  for (const { state } of sandboxes) counts.set(state, (counts.get(state) ?? 0) + 1);
  return [...counts].sort().map(([state, count]) => `${count} ${state}`).join(" · ");
}

function draw({ data, next_cursor }: Page<Sandbox>, filter: string): Child {
  if (data.length === 0) return empty("No sandboxes yet", "Make one here, or run ", code("space create"), ".");
  const words = filter.toLowerCase().split(/\s+/);
  const found = data.filter((sandbox) => {
    const text = [sandbox.id, sandbox.name, sandbox.state, sandbox.template, ...labelsOf(sandbox)].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  });
  const names = new Map(data.map((sandbox) => [sandbox.id, nameOf(sandbox)]));
  const origin = ({ forked_from }: Sandbox) =>
    forked_from && h("div", { class: "muted" }, `fork of ${names.get(forked_from) ?? shortId(forked_from)}`);
  return [
    found.length === 0
      ? empty("No sandbox matches", "The filter looks at names, ids, states, templates and labels.")
      : table(found.slice(0, MOST_ROWS), ({ id }) => id, [
          { title: "Name", style: "wrap", cell: (sandbox) => [sandboxLink(sandbox), origin(sandbox)] },
          { title: "State", cell: ({ state }) => badge(state) },
          { title: "Template", cell: ({ template }) => template },
          { title: "Labels", style: "wrap", cell: (sandbox) => labelsOf(sandbox).map((text) => h("span", { class: "tag" }, text)) },
          { title: "Created", cell: ({ created_at }) => when(created_at) },
        ]),
    h(
      "p",
      { class: "muted" },
      tally(data),
      found.length > MOST_ROWS && ` · ${plural(found.length - MOST_ROWS, "more matches", "more match")} the filter`,
      next_cursor && ` · only the newest ${data.length} are counted and searched`,
    ),
  ];
}

export const sandboxesPage: View = (signal) => {
  const filter = search("Filter", () => listed.redraw());
  const listed = live(signal, () => list<Sandbox>("/v1/sandboxes"), (page) => draw(page, filter.value));
  return h("div", { class: "stack" }, heading("Sandboxes", filter, action("New sandbox", create, "primary")), listed.element);
};
