import { call, list, query } from "../api";
import { ask, field, perform } from "../dialogs";
import { type Child, h } from "../dom";
import { size } from "../format";
import { live } from "../live";
import { action, empty, gauge, heading, table, type View } from "../parts";
import type { Page, Resources } from "../types";

const ROUTE = "/admin/api/v1/warm-pools";

interface Pool {
  template: string;
  resources: Resources;
  target_ready_slots: number;
  max_ready_slots: number;
  wanted_slots: number;
  ready_slots: number;
  hits: number;
  misses: number;
  problem: string | null;
}

const count = (name: string, value: number) => h("input", { type: "number", name, value, min: 0, required: true });

function pathOf({ template, resources: { vcpu, memory_mib, disk_mib } }: Pool): string {
  const sizes = { vcpu: String(vcpu), memory_mib: String(memory_mib), disk_mib: String(disk_mib) };
  return `${ROUTE}/${encodeURIComponent(template)}${query(sizes)}`;
}

async function add(): Promise<void> {
  const form = await ask(
    { title: "New warm pool", verb: "Create" },
    field("Template", h("input", { name: "template", value: "base", required: true })),
    field("VMs to keep ready", count("least", 2)),
  );
  if (!form) return;
  const json = { template: form.template?.trim(), target_ready_slots: Number(form.least) };
  await perform("Creating the pool", () => call("PUT", ROUTE, { json }));
}

async function resize(pool: Pool): Promise<void> {
  const form = await ask(
    { title: `Resize the pool of ${pool.template}`, verb: "Resize" },
    field("VMs to keep ready", count("least", pool.target_ready_slots)),
    field("The most, under demand", count("most", pool.max_ready_slots)),
  );
  if (!form) return;
  const json = { target_ready_slots: Number(form.least), max_ready_slots: Number(form.most) };
  await perform("Resizing the pool", () => call("PATCH", pathOf(pool), { json }));
}

function draw({ data }: Page<Pool>): Child {
  if (data.length === 0) return empty("No warm pools", "A pool keeps VMs ready, so that a create only has to take one.");
  const ready = ({ ready_slots, wanted_slots }: Pool) => gauge(ready_slots, wanted_slots, `${ready_slots} of ${wanted_slots}`);
  return table(data, pathOf, [
    {
      title: "Template",
      style: "wrap",
      cell: ({ template, problem }) => [h("strong", {}, template), problem && h("div", { class: "bad-text" }, problem)],
    },
    { title: "Size", cell: ({ resources }) => size(resources) },
    { title: "Ready", cell: ready },
    { title: "Range", cell: (pool) => `${pool.target_ready_slots} to ${pool.max_ready_slots}` },
    { title: "Hits", style: "number", cell: ({ hits }) => String(hits) },
    { title: "Misses", style: "number", cell: ({ misses }) => String(misses) },
    { title: "Actions", style: "buttons", cell: (pool) => action("Resize", () => resize(pool), "small") },
  ]);
}

export const poolsPage: View = (signal) =>
  h(
    "div",
    { class: "stack" },
    heading("Warm pools", action("New pool", add, "primary")),
    live(signal, () => list<Pool>(ROUTE), draw).element,
  );
