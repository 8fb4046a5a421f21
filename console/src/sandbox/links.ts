// How other pages name a sandbox.
import { query } from "../api";
import { h } from "../dom";
import { nameOf } from "../format";
import type { Sandbox } from "../types";

export const linkTo = (id: string, tab = "") => `#/sandboxes/${id}${tab && `/${tab}`}`;
export const linkToFile = (id: string, path: string) => linkTo(id, "files") + query({ path });

export function sandboxLink(sandbox: Sandbox, tab = ""): HTMLElement {
  return h("a", { href: linkTo(sandbox.id, tab), class: sandbox.name ? "name" : "name mono" }, nameOf(sandbox));
}

export function labelsOf({ metadata }: Sandbox): string[] {
  return Object.entries(metadata).map(([key, value]) => `${key}=${typeof value === "string" ? value : JSON.stringify(value)}`);
}
