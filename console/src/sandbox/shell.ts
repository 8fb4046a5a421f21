// A shell in a sandbox, over the data plane's WebSocket.
import { post, sandboxPath } from "../api";
import { session } from "../session";

const COMMAND = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"];
const SIGHUP = 1;
const INPUT_FRAME_BYTES = 16384;

interface Attach {
  url: string;
  token: string;
}

interface Frame {
  type: string;
  seq?: number;
  data_base64?: string;
  exit_code?: number;
  message?: string;
}

export interface Size {
  cols: number;
  rows: number;
}

export interface Listener {
  output: (text: string) => void;
  attached: () => void;
  // With `mayResume`, the shell is probably still there.
  closed: (cause: string, mayResume: boolean) => void;
}

function socketAddress(attach: Attach): URL {
  const dataPlane = new URL(location.origin);
  dataPlane.port = String(session.data_plane_port);
  const address = new URL(attach.url, dataPlane);
  address.protocol = address.protocol === "https:" ? "wss:" : "ws:";
  return address;
}

export class Shell {
  private id = "";
  private socket?: WebSocket;
  private lastSeen = 0;
  private lastSent = 0;
  private isHungUp = false;
  private hasExited = false;
  private readonly decoder = new TextDecoder();

  constructor(
    private readonly sandboxId: string,
    private readonly listener: Listener,
  ) {}

  // Starts it, or carries on from where the last connection broke.
  async connect(size: Size): Promise<void> {
    const sandbox = sandboxPath(this.sandboxId);
    if (this.id) return this.attach(await post<Attach>(`${sandbox}/sessions/${this.id}:token`, {}));
    const made = await post<{ id: string; attach: Attach }>(`${sandbox}/terminal-sessions`, { command: COMMAND, size });
    this.id = made.id;
    this.attach(made.attach);
  }

  type(text: string): void {
    const bytes = new TextEncoder().encode(text);
    for (let at = 0; at < bytes.length; at += INPUT_FRAME_BYTES) {
      const data_base64 = btoa(String.fromCharCode(...bytes.subarray(at, at + INPUT_FRAME_BYTES)));
      this.send({ type: "input", seq: ++this.lastSent, data_base64 });
    }
  }

  resize(size: Size): void {
    this.send({ type: "resize", ...size });
  }

  // A shell that was left running would keep its sandbox from ever being idle.
  hangUp(): void {
    this.isHungUp = true;
    if (this.socket?.readyState === WebSocket.OPEN) {
      this.send({ type: "signal", seq: ++this.lastSent, signal: SIGHUP });
      this.send({ type: "close" });
    } else if (this.id && !this.hasExited) {
      // Nobody is left to tell if this fails.
      post(`${sandboxPath(this.sandboxId)}/processes/${this.id}:signal`, { signal: SIGHUP }).catch(() => undefined);
    }
  }

  private send(frame: object): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(frame));
  }

  private attach(attach: Attach): void {
    if (this.isHungUp) return;
    const address = socketAddress(attach);
    if (this.lastSeen > 0) address.searchParams.set("last_event_id", String(this.lastSeen));
    const socket = (this.socket = new WebSocket(address));
    let cause = `The data plane at ${address.host} cannot be reached.`;
    socket.onopen = () => {
      if (this.isHungUp) return socket.close();
      cause = "The connection was lost.";
      this.send({ type: "attach", token: attach.token });
    };
    socket.onmessage = ({ data }: MessageEvent<string>) => {
      const frame = JSON.parse(data) as Frame;
      if (this.isHungUp) return;
      if (frame.type === "process_started") this.listener.attached();
      if (frame.type === "error") cause = frame.message ?? cause;
      if (frame.type === "process_exited") [cause, this.hasExited] = [`The shell ended with code ${frame.exit_code}.`, true];
      if (frame.type !== "stdout" && frame.type !== "stderr") return;
      this.lastSeen = frame.seq ?? this.lastSeen;
      const bytes = Uint8Array.from(atob(frame.data_base64 ?? ""), (character) => character.charCodeAt(0));
      this.listener.output(this.decoder.decode(bytes, { stream: true }));
    };
    socket.onclose = () => {
      if (!this.isHungUp) this.listener.closed(cause, !this.hasExited);
    };
  }
}
