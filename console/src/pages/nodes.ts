import { list, post } from "../api";
import { ask, perform, performOnce } from "../dialogs";
import { type Child, h } from "../dom";
import { mebibytes } from "../format";
import { live } from "../live";
import { action, badge, empty, gauge, heading, muted, table, type View } from "../parts";
import type { Page } from "../types";

const ROUTE = "/admin/api/v1/nodes";

interface NodeStatus {
  id: string;
  hostname: string | null;
  state: string;
  runtime: string;
  sandboxes: number;
  active_sandboxes: number;
  promised_memory_mib: number;
  memory_limit_mib: number;
}

const hostOf = (node: NodeStatus) => node.hostname ?? node.id;
const order = (node: NodeStatus, verb: string) => post(`${ROUTE}/${encodeURIComponent(node.id)}:${verb}`, {});

async function drain(node: NodeStatus): Promise<void> {
  const text = "It will take no new sandboxes, and those that run on it will be suspended.";
  if (!(await ask({ title: `Drain ${hostOf(node)}?`, verb: "Drain", dangerous: true }, h("p", {}, text)))) return;
  await perform(`Draining ${hostOf(node)}`, () => order(node, "drain"));
}

function actionFor(node: NodeStatus): Child {
  if (node.state === "ready") return action("Drain", () => drain(node), "small");
  const undrain = () => performOnce(`Undraining ${hostOf(node)}`, () => order(node, "undrain"));
  return node.state.startsWith("drain") && action("Undrain", undrain, "small");
}

function draw({ data }: Page<NodeStatus>): Child {
  if (data.length === 0) return empty("No nodes", "No sandbox can run until a node has joined.");
  const memory = ({ promised_memory_mib: used, memory_limit_mib: limit }: NodeStatus) =>
    gauge(used, limit, `${mebibytes(used)} of ${mebibytes(limit)}`);
  return table(data, ({ id }) => id, [
    { title: "Node", style: "wrap", cell: (node) => [h("strong", {}, hostOf(node)), h("div", { class: "id" }, node.id)] },
    { title: "State", cell: ({ state }) => badge(state) },
    { title: "Runtime", cell: ({ runtime }) => runtime },
    { title: "Sandboxes", cell: (node) => [`${node.active_sandboxes} active`, muted(` of ${node.sandboxes}`)] },
    { title: "Memory promised", cell: memory },
    { title: "Actions", style: "buttons", cell: actionFor },
  ]);
}

export const nodesPage: View = (signal) =>
  h("div", { class: "stack" }, heading("Nodes"), live(signal, () => list<NodeStatus>(ROUTE), draw).element);
