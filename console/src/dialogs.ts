// Questions, and word of what an action is doing.
import { messageOf } from "./api";
import { type Child, h } from "./dom";
import { capitalized } from "./format";

export const notices = h("div", { class: "notices", "aria-live": "polite" });
const NOTICE_MS = 8000;

// All but plain success stays until it is dismissed.
export function notify(text: string, kind: "done" | "warning" | "failed" = "done"): HTMLElement {
  const dismiss = () => notice.remove();
  const notice: HTMLElement = h(
    "div",
    { class: `notice ${kind}`, role: kind === "failed" && "alert" },
    h("span", {}, capitalized(text)),
    h("button", { class: "plain", "aria-label": "Dismiss", onclick: dismiss }, "×"),
  );
  notices.append(notice);
  if (kind === "done") setTimeout(dismiss, NOTICE_MS);
  return notice;
}

const failures = new Map<string, HTMLElement>();

// Shows `doing` while the work lasts, then its error if it has one, until the next try.
export async function perform(doing: string, work: () => Promise<unknown>): Promise<void> {
  failures.get(doing)?.remove();
  failures.delete(doing);
  const notice = h("div", { class: "notice" }, h("span", { class: "spinner" }), h("span", {}, `${doing}…`));
  notices.append(notice);
  try {
    await work();
  } catch (error) {
    failures.set(doing, notify(`${doing} failed: ${messageOf(error)}`, "failed"));
  } finally {
    notice.remove();
    dispatchEvent(new Event("changed"));
  }
}

const underWay = new Set<string>();

// For a button that asks nothing first: a second click does nothing while the work lasts.
export async function performOnce(doing: string, work: () => Promise<unknown>): Promise<void> {
  if (underWay.has(doing)) return;
  underWay.add(doing);
  await perform(doing, work);
  underWay.delete(doing);
}

interface Question {
  title: string;
  verb?: string; // Without one there is nothing to decide.
  dangerous?: boolean;
  wide?: boolean;
}

// Gives the values of the fields among `content`, or null if it was cancelled.
export function ask(question: Question, ...content: Child[]): Promise<Record<string, string> | null> {
  const { title, verb, dangerous, wide } = question;
  const form: HTMLFormElement = h(
    "form",
    { method: "dialog" },
    h("h2", { id: "dialog-title" }, title),
    content,
    h(
      "div",
      { class: "actions" },
      h("button", { type: "button", onclick: () => dialog.close() }, verb ? "Cancel" : "Close"),
      verb && h("button", { class: dangerous ? "danger" : "primary", value: "yes" }, verb),
    ),
  );
  const dialog = h("dialog", { class: wide && "wide", "aria-labelledby": "dialog-title" }, form);
  document.body.append(dialog);
  dialog.showModal();
  const gone = new AbortController();
  addEventListener("hashchange", () => dialog.close(), { signal: gone.signal });
  return new Promise((resolve) => {
    dialog.onclose = () => {
      gone.abort();
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? (Object.fromEntries(new FormData(form)) as Record<string, string>) : null);
    };
  });
}

export const field = (label: string, input: HTMLElement) => h("label", { class: "field" }, h("span", {}, label), input);

export function checkbox(name: string, label: string, checked: boolean): HTMLElement {
  return h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);
}
