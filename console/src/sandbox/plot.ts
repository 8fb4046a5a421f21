import { h, svg } from "../dom";
import { clock } from "../format";

export interface Point {
  seconds: number;
  value: number;
}

const SHORTEST_SPAN = 60;
// Samples come every five seconds. A longer gap is a sleep, and is not drawn across.
const LONGEST_GAP = 20;

function unbrokenRuns(points: Point[]): Point[][] {
  const runs: Point[][] = [];
  for (const point of points) {
    const run = runs.at(-1);
    if (run && point.seconds - (run.at(-1)?.seconds ?? 0) <= LONGEST_GAP) run.push(point);
    else runs.push([point]);
  }
  return runs;
}

// From zero to `top`, over the time that the points cover.
export function plot(title: string, points: Point[], top: number, show: (value: number) => string): HTMLElement {
  const latest = points.at(-1) ?? { seconds: 0, value: 0 };
  const start = Math.min(points[0]?.seconds ?? 0, latest.seconds - SHORTEST_SPAN);
  const x = ({ seconds }: Point) => ((100 * (seconds - start)) / (latest.seconds - start)).toFixed(2);
  const y = ({ value }: Point) => (100 - 100 * Math.min(value / Math.max(top, 1), 1)).toFixed(2);
  const shapes = unbrokenRuns(points).map((run) => {
    const line = run.map((point) => `${x(point)},${y(point)}`).join(" ");
    const [left, right] = [run[0] ?? latest, run.at(-1) ?? latest].map(x);
    return [
      svg("path", { class: "area", d: `M${left},100 ${line} ${right},100Z` }),
      svg("path", { class: "line", d: `M${line} h0` }),
    ];
  });
  const peak = show(Math.max(...points.map(({ value }) => value)));
  const drawing = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title} over time; at most ${peak}` },
    svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }),
    shapes,
  );
  return h(
    "figure",
    { class: "card plot" },
    h("figcaption", {}, h("h2", {}, title), h("strong", {}, show(latest.value))),
    h("div", { class: "scale y" }, [top, top / 2, 0].map((value) => h("span", {}, show(value)))),
    drawing,
    h("div", { class: "scale x" }, [start, latest.seconds].map((seconds) => h("span", {}, clock(seconds * 1000)))),
  );
}
