import { get, list } from "../api";
import { type Child, h } from "../dom";
import { size } from "../format";
import { live } from "../live";
import { badge, code, empty, heading, muted, table, type View, when } from "../parts";
import type { Fault, Page, Template } from "../types";

interface Build {
  id: string;
  name: string;
  state: string;
  error: Fault | null;
  created_at: string;
}

function origin({ built_in, variants }: Template): string {
  return built_in ? "built in" : (variants[0]?.source ?? "a build");
}

function draw([templates, builds]: [Page<Template>, Page<Build>]): Child {
  const tags = ({ variants }: Template) => variants.flatMap((variant) => variant.tags);
  const built = ({ progress, variants: [newest] }: Template) =>
    progress ?? (newest ? when(newest.built_at) : muted("on first use"));
  return [
    table(templates.data, ({ name, shared }) => `${name} ${shared}`, [
      { title: "Name", style: "wrap", cell: ({ name, shared }) => [h("strong", {}, name), shared && muted(" shared")] },
      { title: "Tags", style: "wrap", cell: (template) => tags(template).map((tag) => h("span", { class: "tag" }, tag)) },
      { title: "From", style: "wrap", cell: origin },
      { title: "Size", cell: ({ variants: [newest] }) => newest && size(newest.resources) },
      { title: "Built", cell: built },
    ]),
    h("h2", {}, "Recent builds"),
    h(
      "section",
      {},
      builds.data.length === 0
        ? empty("No builds yet", "Make a template of any image with ", code("space template import IMAGE"), ".")
        : table(builds.data, ({ id }) => id, [
            { title: "Template", style: "wrap", cell: ({ name }) => name },
            { title: "State", cell: ({ state }) => badge(state) },
            { title: "Problem", style: "wrap", cell: ({ error }) => error?.message },
            { title: "Started", cell: ({ created_at }) => when(created_at) },
          ]),
    ),
  ];
}

export const templatesPage: View = (signal) => {
  const load = () => Promise.all([list<Template>("/v1/templates"), get<Page<Build>>("/v1/template-builds?limit=20")]);
  return h("div", { class: "stack" }, heading("Templates"), live(signal, load, draw, 5000).element);
};
