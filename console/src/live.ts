import { messageOf } from "./api";
import { type Child, h, update } from "./dom";
import { loading, problem } from "./parts";

const PERIOD_MS = 2000;

export interface Live {
  element: HTMLElement;
  redraw: () => void;
}

// Keeps an element true to what `load` gives: at intervals while the tab is seen, and after each action.
// When loading fails, the last good data stays beneath the error.
export function live<Data>(
  signal: AbortSignal,
  load: () => Promise<Data>,
  draw: (data: Data) => Child,
  periodMs = PERIOD_MS,
): Live {
  const element = h("div", { class: "stack" }, loading());
  let last: { data: Data } | undefined;
  let failure: string | undefined;
  let isLoading = false;
  let isStale = false;

  const redraw = () => {
    if (!last && !failure) return;
    const content = last && h("div", { class: "stack", "data-key": "content" }, draw(last.data));
    update(element, failure && problem(failure), content);
  };
  const refresh = async () => {
    isStale = isLoading;
    if (isLoading) return;
    isLoading = true;
    try {
      last = { data: await load() };
      failure = undefined;
    } catch (error) {
      failure = messageOf(error);
    }
    isLoading = false;
    if (signal.aborted) return;
    redraw();
    if (isStale) await refresh();
  };
  const tick = () => {
    if (!document.hidden && !isLoading) void refresh();
  };

  const timer = setInterval(tick, periodMs);
  signal.addEventListener("abort", () => clearInterval(timer));
  document.addEventListener("visibilitychange", tick, { signal });
  addEventListener("changed", () => void refresh(), { signal });
  void refresh();
  return { element, redraw };
}
