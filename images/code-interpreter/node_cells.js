// Runs the cells of one JavaScript or TypeScript context. Requests and replies are lines of JSON on the socket whose
// descriptor is the first argument; code_interpreter/kernels/javascript.py holds the other end.
"use strict";

const acorn = require("acorn");
const walk = require("acorn-walk");
const crypto = require("node:crypto");
const fs = require("node:fs");
const inspector = require("node:inspector");
const Module = require("node:module");
const net = require("node:net");
const path = require("node:path");
const readline = require("node:readline");
const util = require("node:util");
const vm = require("node:vm");

const IMPORT = "__import";
const MAX_JSON_DEPTH = 200; // Python, which passes it on, parses by recursion.

// Cells find modules as a file in the context's folder would.
function offerModules() {
  const file = path.resolve("cell.js");
  const loader = new Module(file);
  loader._compile("module.exports = (name, options) => import(name, options)", file);
  Object.defineProperty(globalThis, IMPORT, { value: loader.exports });
  globalThis.require = Module.createRequire(file);
}

function importAsStatement({ source, specifiers }) {
  const loaded = `await ${IMPORT}(${source.raw})`;
  if (specifiers.length === 0) return `void ${loaded};`;
  const bindings = specifiers.map(({ type, local, imported }) => {
    if (type === "ImportNamespaceSpecifier") return local.name;
    return `{ ${imported ? (imported.raw ?? imported.name) : "default"}: ${local.name} }`;
  });
  return `const ${bindings.map((binding) => `${binding} = ${loaded}`).join(", ")};`;
}

// A cell is a script, so that its names outlive it. Scripts can neither import nor export.
function asScript(code) {
  if (!/\b(import|export)\b/.test(code)) return code;
  const options = { ecmaVersion: "latest", allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
  const edits = [];
  const unexport = (node) => edits.push([node.start, node.declaration?.start ?? node.end, ""]);
  walk.simple(acorn.parse(code, options), {
    ImportDeclaration: (node) => edits.push([node.start, node.end, importAsStatement(node)]),
    ImportExpression: (node) => edits.push([node.start, node.start + "import".length, IMPORT]),
    ExportNamedDeclaration: unexport,
    ExportDefaultDeclaration: unexport,
  });
  let script = "";
  let copied = 0;
  for (const [start, end, text] of edits.sort((a, b) => a[0] - b[0])) {
    script += code.slice(copied, start) + text;
    copied = end;
  }
  return script + code.slice(copied);
}

// Only the inspector reaches V8's REPL mode, which allows a top-level await and a second `const x`.
const session = new inspector.Session();
session.connect();
const post = util.promisify(session.post.bind(session));
const interruptibly = new vm.Script("work()");
const launchpad = vm.createContext({});

// The value behind one of the inspector's handles, in a box, so that a promise stays one.
async function unwrap({ objectId, value, unserializableValue }) {
  const box = (globalThis.__box = {});
  const { result } = await post("Runtime.evaluate", { expression: "__box", objectGroup: "cell" });
  delete globalThis.__box;
  await post("Runtime.callFunctionOn", {
    objectId: result.objectId,
    functionDeclaration: "function (value) { this.value = value; }",
    arguments: [objectId ? { objectId } : { value, unserializableValue }],
  });
  await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  return box;
}

async function evaluate(code) {
  const request = { expression: asScript(code), replMode: true, awaitPromise: true, objectGroup: "cell" };
  const { result, exceptionDetails } = await new Promise((resolve, reject) => {
    launchpad.work = () => session.post("Runtime.evaluate", request, (e, reply) => (e ? reject(e) : resolve(reply)));
    interruptibly.runInContext(launchpad, { breakOnSigint: true });
  });
  const { value } = await unwrap(result);
  if (exceptionDetails) throw value;
  return { value: util.types.isPromise(value) ? await value : value };
}

function nestsWithin(json, depth) {
  if (json === null || typeof json !== "object") return true;
  return depth > 0 && Object.values(json).every((member) => nestsWithin(member, depth - 1));
}

function describeValue(value) {
  if (value === undefined) return {};
  const data = { "text/plain": typeof value === "string" ? value : util.inspect(value) };
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      const json = JSON.parse(JSON.stringify(value));
      if (nestsWithin(json, MAX_JSON_DEPTH)) data["application/json"] = json;
    } catch {
      // A cycle or a BigInt: the text has to do.
    }
  }
  return { data };
}

function describeError(error) {
  if (!util.types.isNativeError(error)) {
    const text = util.inspect(error);
    return { error: { ename: "Error", evalue: text, traceback: [`Uncaught ${text}`] } };
  }
  const lines = String(error.stack).split("\n");
  const ours = lines.findIndex((line) => line.includes("node:inspector") || line.includes(__filename));
  const traceback = ours < 0 ? lines : lines.slice(0, ours);
  return { error: { ename: String(error.name), evalue: String(error.message), traceback } };
}

// Gives the variables that would undo it.
function setVariables(variables) {
  const before = {};
  for (const [name, value] of Object.entries(variables)) {
    before[name] = process.env[name] ?? null;
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  return before;
}

// V8's own Math.random cannot be reseeded.
const randomWords = new Uint32Array(2048);
let randomWordsLeft = 0;
Math.random = function random() {
  if (randomWordsLeft === 0) randomWordsLeft = crypto.randomFillSync(randomWords).length;
  return ((randomWords[--randomWordsLeft] >>> 5) * 2 ** 26 + (randomWords[--randomWordsLeft] >>> 6)) / 2 ** 53;
};

let mayHoldRandomBytes = false;
function reseed() {
  process.dlopen({ exports: {} }, path.join(__dirname, "reseed_openssl.node"));
  randomWordsLeft = 0;
  if (!mayHoldRandomBytes) return;
  // Node draws the bytes for this many calls ahead.
  for (let i = 0; i < 128; i++) crypto.randomUUID();
  for (let i = 0; i < 1024; i++) crypto.randomInt(2);
}

// All of a cell's output must be in the pipes before its reply is sent. And a stream that is interrupted in the
// middle of a write would hold back all later ones.
function writeDirectly(stream) {
  stream._handle.setBlocking(true);
  stream.write = (chunk, ...rest) => {
    fs.writeFileSync(stream.fd, chunk, typeof rest[0] === "string" ? rest[0] : "utf8");
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
    return true;
  };
}

let interrupt = () => {};
process.on("SIGINT", () => interrupt(new Error("the cell was interrupted")));

async function run(cell) {
  if (cell.is_restored) reseed();
  mayHoldRandomBytes ||= !cell.is_warm_up;
  setVariables(cell.changed_variables);
  const before = setVariables(cell.variables);
  try {
    const interrupted = new Promise((_, reject) => (interrupt = reject));
    return describeValue((await Promise.race([evaluate(cell.code), interrupted])).value);
  } catch (error) {
    return describeError(error);
  } finally {
    setVariables(before);
  }
}

offerModules();
[process.stdout, process.stderr].forEach(writeDirectly);
console._ignoreErrors = false; // Or each line would leave a callback waiting.
// A timer or promise that an earlier cell left behind must not cost the context its state.
process.on("uncaughtException", (error) => console.error("Uncaught", error));

const kernel = new net.Socket({ fd: Number(process.argv.pop()) });
readline
  .createInterface({ input: kernel })
  .on("line", async (line) => {
    const cell = JSON.parse(line);
    kernel.write(JSON.stringify({ number: cell.number, ...(await run(cell)) }) + "\n");
  })
  .on("close", () => process.exit());
