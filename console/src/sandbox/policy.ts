import { ApiError, sandboxPath, send } from "../api";

export interface Destination {
  domain?: string;
  ip?: string;
  ports?: number[];
  protocol?: string;
}

// Its other members are passed on as they came.
export interface Policy {
  egress: { default_action: string; allow?: Destination[] };
}

const pathOf = (id: string) => `${sandboxPath(id)}/network-policy`;

// A sandbox with none of its own may reach the public internet.
export async function readPolicy(id: string): Promise<{ policy: Policy; tag: string | null }> {
  try {
    const reply = await send("GET", pathOf(id));
    return { policy: (await reply.json()) as Policy, tag: reply.headers.get("ETag") };
  } catch (error) {
    if (!(error instanceof ApiError) || error.status !== 404) throw error;
    // A sandbox that has gone gives a 404 too, and must not be taken for an unrestricted one.
    await send("GET", sandboxPath(id));
    return { policy: { egress: { default_action: "allow" } }, tag: null };
  }
}

// Fails, rather than undo it, if somebody else changes the policy meanwhile.
export async function allow(id: string, destination: Destination): Promise<void> {
  const { policy, tag } = await readPolicy(id);
  policy.egress.allow = [...(policy.egress.allow ?? []), destination];
  await send("PUT", pathOf(id), { json: policy, headers: tag ? { "If-Match": tag } : {} });
}
