import { get, PAGE_ITEMS, query, sandboxPath } from "../api";
import { ask, checkbox, notify, perform } from "../dialogs";
import { type Child, h } from "../dom";
import { bytes, clock, plural } from "../format";
import { live } from "../live";
import { action, badge, empty, muted, table } from "../parts";
import type { Page } from "../types";
import { allow, type Destination, type Policy, readPolicy } from "./policy";

const MOST_ROWS = 200;
const MOST_KEPT = 30_000;

interface Flow {
  id: string;
  time: string;
  protocol: string;
  host: string;
  port: number;
  method: string | null;
  path: string | null;
  status: number | null;
  verdict: string;
  rule: string;
  reason: string | null;
  bytes_sent: number;
  bytes_received: number;
  secrets: string[];
}

// The log is paged oldest first, so each read goes on from the last page that was not full.
function follow(id: string): () => Promise<Flow[]> {
  const flows = new Map<string, Flow>();
  let cursor = "";
  return async () => {
    for (;;) {
      const page = await get<Page<Flow>>(`${sandboxPath(id)}/egress-log${query({ limit: String(PAGE_ITEMS), cursor })}`);
      for (const flow of page.data) flows.set(flow.id, flow);
      if (!page.next_cursor) break;
      cursor = page.next_cursor;
    }
    for (const old of [...flows.keys()].slice(0, -MOST_KEPT)) flows.delete(old);
    return [...flows.values()].reverse();
  };
}

function destinationOf({ host, port, protocol }: Flow): Destination {
  const place = /^[\d.]+$/.test(host) ? { ip: host } : { domain: host };
  return { ...place, ports: [port], protocol: protocol === "udp" ? "udp" : undefined };
}

// Whether the policy has just the rule that the button would add.
function isAllowedNow(flow: Flow, policy: Policy): boolean {
  const text = (rule: Destination) => JSON.stringify(Object.entries(rule).filter(([, value]) => value).sort());
  return policy.egress.allow?.map(text).includes(text(destinationOf(flow))) ?? false;
}

async function allowHost(id: string, flow: Flow): Promise<void> {
  const place = `${flow.host}:${flow.port}`;
  const text = "The sandbox, and forks made of it from now on, will be able to send anything there.";
  if (!(await ask({ title: `Allow ${place}?`, verb: "Allow" }, h("p", {}, text)))) return;
  await perform(`Allowing ${place}`, async () => {
    await allow(id, destinationOf(flow));
    notify(`The sandbox may now reach ${place}.`);
  });
}

function drawFlows(id: string, flows: Flow[], policy?: Policy): HTMLElement {
  const destination = (flow: Flow) => [
    h("strong", {}, flow.host),
    muted(`:${flow.port} ${flow.protocol}`),
    flow.secrets.map((name) => h("span", { class: "tag" }, `secret ${name}`)),
    flow.method && h("div", { class: "mono" }, `${flow.method} ${flow.path ?? ""}`, flow.status !== null && muted(` → ${flow.status}`)),
    flow.reason && h("div", { class: "muted" }, flow.reason),
  ];
  // No allow rule lifts another kind of refusal, such as a deny rule's or a private address's.
  const remedy = (flow: Flow) =>
    policy &&
    flow.verdict === "refused" &&
    flow.rule === "egress.default_action" &&
    (isAllowedNow(flow, policy) ? muted("allowed now") : action("Allow this host", () => allowHost(id, flow), "small"));
  return table(flows, (flow) => flow.id, [
    { title: "Time", cell: ({ time }) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, clock(time)) },
    { title: "Verdict", cell: ({ verdict }) => badge(verdict) },
    { title: "Destination", style: "wrap", cell: destination },
    { title: "Sent", style: "number", cell: ({ bytes_sent }) => bytes(bytes_sent) },
    { title: "Received", style: "number", cell: ({ bytes_received }) => bytes(bytes_received) },
    { title: "Actions", style: "buttons", cell: remedy },
  ]);
}

export function egressTab(id: string, signal: AbortSignal): HTMLElement {
  const readLog = follow(id);
  const filter = checkbox("refused", "Only what was refused", false);
  // The policy matters only beside a refusal. The log outlives it, and is shown without it.
  const load = async () => {
    const flows = await readLog();
    const refused = flows.filter(({ verdict }) => verdict === "refused");
    const read = refused.length > 0 ? await readPolicy(id).catch(() => null) : null;
    return { flows, refused, policy: read?.policy };
  };
  const log = live(signal, load, ({ flows, refused, policy }): Child => {
    if (flows.length === 0) return empty("No traffic yet", "Every connection that the sandbox makes will be listed here.");
    const wanted = filter.querySelector("input")?.checked ? refused : flows;
    const total = `${plural(flows.length, "record")} · ${refused.length} refused`;
    return [
      wanted.length === 0 ? empty("Nothing was refused") : drawFlows(id, wanted.slice(0, MOST_ROWS), policy),
      h("p", { class: "muted" }, total, wanted.length > MOST_ROWS && ` · the newest ${MOST_ROWS} are shown`),
    ];
  });
  filter.onchange = log.redraw;
  return h("div", { class: "stack" }, filter, log.element);
}
