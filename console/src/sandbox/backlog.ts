// Output on its way to the screen. A guest can print faster than xterm.js draws, which would freeze the page and
// leave Ctrl+C far behind. So it goes in batches with rests between, and what would scroll out of reach is skipped.
import { sleep } from "../api";

export const SCROLLBACK_LINES = 5000;
// About what the scrollback holds of long lines. Up to twice as much may wait.
const KEPT_BYTES = 512 * 1024;
const FRAME_MS = 20;
const LONGEST_REST_MS = 1000;
// It first cancels any escape sequence that the gap has cut short.
const GAP = "\x18\x1b[0m\r\n\x1b[7m some output was skipped \x1b[0m\r\n";

function lastLines(bytes: string): string {
  const lines = bytes.split("\n");
  return lines.length > SCROLLBACK_LINES ? GAP + lines.slice(-SCROLLBACK_LINES).join("\n") : bytes;
}

export class Backlog {
  private waiting = ""; // A character for each byte, as `atob` gives them.
  private isDraining = false;
  private readonly decoder = new TextDecoder();

  constructor(
    private readonly write: (text: string) => void,
    private readonly signal: AbortSignal,
  ) {}

  add(bytes: string): void {
    this.waiting += bytes;
    if (this.waiting.length > 2 * KEPT_BYTES) this.waiting = GAP + this.waiting.slice(-KEPT_BYTES);
    if (!this.isDraining) void this.drain();
  }

  addGap(): void {
    this.add(GAP);
  }

  private async drain(): Promise<void> {
    this.isDraining = true;
    while (this.waiting && !this.signal.aborted) {
      const due = performance.now() + FRAME_MS;
      const batch = Uint8Array.from(lastLines(this.waiting), (character) => character.charCodeAt(0));
      this.waiting = "";
      this.write(this.decoder.decode(batch, { stream: true }));
      await sleep(FRAME_MS);
      // That timer is late by what parsing and drawing took. The keyboard and the socket now get as long.
      await sleep(Math.min(performance.now() - due, LONGEST_REST_MS));
    }
    this.isDraining = false;
  }
}
