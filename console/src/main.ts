// The frame around the pages, and which page an address names.
import "xterm-style";
import "./styles/base.css";
import "./styles/parts.css";
import "./styles/pages.css";

import { messageOf, token, tokenEvents } from "./api";
import { notices, notify, performOnce } from "./dialogs";
import { h } from "./dom";
import { nodesPage } from "./pages/nodes";
import { poolsPage } from "./pages/pools";
import { referencePage } from "./pages/reference";
import { sandboxesPage } from "./pages/sandboxes";
import { templatesPage } from "./pages/templates";
import { button, empty, heading, muted, problem, type View } from "./parts";
import { sandboxPage } from "./sandbox/page";
import { followLink, LINK_PREFIX, resume, session, signOut } from "./session";

const SECTIONS: { path: string; title: string; view: View; forOperators?: true }[] = [
  { path: "sandboxes", title: "Sandboxes", view: sandboxesPage },
  { path: "templates", title: "Templates", view: templatesPage },
  { path: "pools", title: "Warm pools", view: poolsPage, forOperators: true },
  { path: "nodes", title: "Nodes", view: nodesPage, forOperators: true },
  { path: "api", title: "API reference", view: referencePage },
];

const brand = () => h("a", { class: "brand", href: "#/sandboxes" }, h("img", { src: "icon.svg", alt: "" }), "Spaceport");
const notFound: View = () => h("div", { class: "stack" }, heading("Not found"), empty("There is no such page"));

let shown = { name: "", life: new AbortController() };

function leavePage(): void {
  shown.life.abort();
  shown = { name: "", life: new AbortController() };
}

function showSignIn(cause: string | null): void {
  leavePage();
  document.title = "Sign in · Spaceport";
  onhashchange = start;
  const card = h(
    "div",
    { class: "card stack" },
    h("h1", {}, "Sign in"),
    cause && problem(cause),
    h("p", {}, "Run this where your API key is, and open the link that it prints."),
    h("pre", {}, "space console"),
    h("p", {}, muted("The link works once, and gives this browser the rights of that key.")),
  );
  document.body.replaceChildren(h("main", { class: "sign-in" }, brand(), card));
}

function showPage(main: HTMLElement, menu: HTMLElement): void {
  if (location.hash.startsWith(LINK_PREFIX)) return void start();
  const [, path = "sandboxes", id] = location.hash.split(/[/?]/);
  const name = `${path}/${id ?? ""}`;
  // A sandbox's page changes its own tabs.
  if (name === shown.name) return;
  const isFirst = shown.name === "";
  leavePage();
  shown.name = name;

  const section = SECTIONS.find((candidate) => candidate.path === (path || "sandboxes"));
  let view = section?.view ?? notFound;
  // The id goes into the paths of requests.
  if (id) view = path === "sandboxes" && /^[\w-]+$/.test(id) ? sandboxPage(id) : notFound;
  document.title = `${section?.title ?? "Not found"} · Spaceport`;
  for (const link of menu.querySelectorAll("a")) link.ariaCurrent = link.hash === `#/${section?.path}` ? "page" : null;
  main.replaceChildren(view(shown.life.signal));
  if (!isFirst) main.focus();
}

function showConsole(): void {
  const sections = SECTIONS.filter(({ forOperators }) => !forOperators || session.role === "operator");
  const menu = h("nav", { "aria-label": "Main" }, sections.map(({ path, title }) => h("a", { href: `#/${path}` }, title)));
  const main = h("main", { tabindex: -1 });
  const account = h(
    "div",
    { class: "account" },
    h("div", {}, h("strong", {}, session.tenant), muted(session.role)),
    button("Sign out", () => performOnce("Signing out", () => signOut().then(() => showSignIn(null))), "small"),
  );
  const skip = button("Skip to the page", () => main.focus(), "skip");
  document.body.replaceChildren(skip, h("div", { class: "frame" }, h("aside", {}, brand(), menu, account), main), notices);
  onhashchange = () => showPage(main, menu);
  showPage(main, menu);
}

async function start(): Promise<void> {
  leavePage();
  document.body.replaceChildren();
  onhashchange = null;
  const linkFailure = await followLink();
  try {
    if (!(await resume())) return showSignIn(linkFailure);
  } catch (error) {
    return showSignIn(linkFailure ?? messageOf(error));
  }
  showConsole();
  if (linkFailure) notify(`${linkFailure}; this browser stays signed in as it was.`, "failed");
}

tokenEvents.addEventListener("refused", (event) => {
  token.forget();
  showSignIn((event as CustomEvent<string>).detail);
});
// Another tab has signed in or out.
onstorage = () => location.reload();
// The page's policy lets no string become markup but through this. xterm.js 3 fills its style sheets that way.
window.trustedTypes?.createPolicy("default", { createHTML: (text) => (text.includes("<") ? null : text) });
void start();
