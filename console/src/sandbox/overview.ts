import { describe, get } from "../api";
import { type Child, h } from "../dom";
import { bytes, plural, shortId } from "../format";
import { live } from "../live";
import { empty, gauge, muted, when } from "../parts";
import type { Sandbox } from "../types";
import { labelsOf, linkTo } from "./links";
import { plot } from "./plot";

// E2B's route has the last hour of these, and reading it neither wakes a sandbox nor keeps it awake.
interface Sample {
  timestampUnix: number;
  cpuCount: number;
  cpuUsedPct: number;
  memUsed: number;
  memTotal: number;
  diskUsed: number;
  diskTotal: number;
}

function drawPlots(samples: Sample[]): HTMLElement {
  const latest = samples.at(-1);
  if (!latest) return empty("No samples", "CPU and memory are plotted while the sandbox runs.");
  const series = (key: keyof Sample) => samples.map((sample) => ({ seconds: sample.timestampUnix, value: sample[key] }));
  return h(
    "div",
    { class: "plots" },
    plot("CPU", series("cpuUsedPct"), 100, (value) => `${Math.round(value)}%`),
    plot("Memory", series("memUsed"), latest.memTotal, bytes),
  );
}

function drawFacts(sandbox: Sandbox, latest?: Sample): HTMLElement {
  const { forked_from, expires_at, ttl_expires_at, snapshots, secrets, isolation } = sandbox;
  const tags = (texts: string[]) => texts.length > 0 && texts.map((text) => h("span", { class: "tag" }, text));
  const facts: [string, Child][] = [
    ["Template", sandbox.template],
    ["Runtime", [sandbox.runtime, isolation === "emulated" && muted(" no security boundary")]],
    ["Processors", latest && plural(latest.cpuCount, "vCPU")],
    ["Disk", latest && gauge(latest.diskUsed, latest.diskTotal, `${bytes(latest.diskUsed)} of ${bytes(latest.diskTotal)}`)],
    ["Created", when(sandbox.created_at)],
    ["Forked from", forked_from && h("a", { href: linkTo(forked_from), class: "mono" }, shortId(forked_from))],
    [sandbox.idle_action === "delete" ? "Deleted if idle" : "Suspends if idle", expires_at && when(expires_at)],
    ["Ends", ttl_expires_at && when(ttl_expires_at)],
    ["Held", sandbox.held],
    ["Why it ended", sandbox.end_reason !== sandbox.state && sandbox.end_reason],
    ["Rolling snapshots", snapshots.enabled ? `every ${snapshots.interval}` : "off"],
    ["Secrets", tags(secrets)],
    ["Labels", tags(labelsOf(sandbox))],
  ];
  const known = facts.filter(([, value]) => value);
  return h("dl", { class: "card facts" }, known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

export function overviewTab(id: string, signal: AbortSignal): HTMLElement {
  const load = async () => {
    const sandbox = await describe(id);
    return { sandbox, samples: sandbox.state === "deleted" ? [] : await get<Sample[]>(`/sandboxes/${id}/metrics`) };
  };
  return live(signal, load, ({ sandbox, samples }) => [drawPlots(samples), drawFacts(sandbox, samples.at(-1))], 5000).element;
}
