import { setTimeout as sleep } from "node:timers/promises";

import { lines, parse } from "./encoding.js";
import { errorOf, hasCode, type Problem, unavailable } from "./errors.js";
import { type Link, type Owned, Owner } from "./owner.js";
import type { Request, Transport } from "./transport.js";

/** Between two renewals, since a proxy may end each answer at once. */
const LEAST_GAP_MS = 50;

interface Renewal {
  refused: { refusal: Problem }[];
  waits: boolean;
}

/** An owner whose lease renews itself until it is lost or released. It keeps the process running. */
export class Lease extends Owner {
  readonly #transport: Transport;
  readonly #ttlMs: number;
  readonly #over = new AbortController();
  #reason: unknown;
  /** When the last renewal that succeeded was sent, by both clocks. */
  #renewed: { monotonic: number; wall: number } | undefined;

  private constructor(link: Link, scope: string, owned: Owned, ttlMs: number) {
    super(link, scope, owned);
    this.#transport = link.transport;
    this.#ttlMs = ttlMs;
    // After the event loop was blocked, the caller's code can run before any timer does.
    const hasEnded = () => this.remainingMs === 0;
    Object.defineProperties(this.#over.signal, {
      aborted: { get: hasEnded },
      reason: { get: () => (hasEnded() ? this.#reason : undefined) },
      throwIfAborted: {
        value: () => {
          if (hasEnded()) throw this.#reason;
        },
      },
    });
  }

  /** Renews once before the lease counts, since the answer does not say when the wait for it ended. */
  static async keep(
    link: Link,
    scope: string,
    owned: Owned,
    ttlMs: number,
    signal?: AbortSignal,
  ): Promise<Lease> {
    const lease = new Lease(link, scope, owned, ttlMs);
    await lease.#renew(0, signal);
    void lease.#keepRenewing();
    void lease.#watchTheClock();
    return lease;
  }

  /** Aborts when the lease ends. Writes need no check of it, since the fence refuses them. Check it before you act outside the store. */
  get signal(): AbortSignal {
    return this.#over.signal;
  }

  /** For how long the lease is sure to last. */
  get remainingMs(): number {
    if (this.#reason) return 0;
    if (!this.#renewed) return this.#ttlMs;
    // The monotonic clock stands still during a suspend, and the wall clock can be set back.
    const left =
      this.#ttlMs -
      Math.max(performance.now() - this.#renewed.monotonic, Date.now() - this.#renewed.wall);
    if (left <= 0) this.#end(unavailable("the lease's time ran out without a renewal"));
    return Math.max(left, 0);
  }

  /** Aborts the signal, and then frees the scope for the next contender. It gives up once the lease would have lapsed. */
  override release(signal?: AbortSignal): Promise<void> {
    this.#end(errorOf({ error: "released", class: "fenced", message: "the lease was released" }));
    // The lease's own signal, or one that follows it, has aborted by now and would stop the release.
    if (!signal || signal.reason === this.#reason)
      signal = AbortSignal.timeout(Math.min(this.#ttlMs, 2 ** 31 - 1));
    return super.release(signal);
  }

  #end(reason: unknown): void {
    this.#reason ??= reason;
    this.#over.abort(reason);
  }

  async #watchTheClock(): Promise<void> {
    while (this.remainingMs > 0) await this.#pause(Math.min(this.remainingMs, 1000));
  }

  async #keepRenewing(): Promise<void> {
    const waitMs = Math.min(Math.floor(this.#ttlMs / 3), 20_000);
    while (this.remainingMs > 0) {
      const gap = this.#pause(Math.min(LEAST_GAP_MS, waitMs / 2));
      try {
        await this.#renew(waitMs, this.signal);
      } catch (error) {
        if (!hasCode(error, "unavailable")) this.#end(error);
      }
      await gap;
    }
  }

  /** Returns after `waitMs`, or as soon as the owner may have been replaced. */
  async #renew(waitMs: number, signal: AbortSignal | undefined): Promise<void> {
    let sent = { monotonic: 0, wall: 0 };
    const request: Request = {
      method: "POST",
      path: "/v1/session",
      body: () => JSON.stringify({ tokens: [this.token], wait_ms: waitMs }),
      silenceMs: this.#ttlMs / 4,
      signal,
      onAttempt: () => (sent = { monotonic: performance.now(), wall: Date.now() }),
    };
    const { response, renewal, rest } = await this.#transport.call(
      request,
      async ({ response, chunks, expectSilence }) => {
        const rest = lines(chunks);
        const renewal = parse<Renewal>(String((await rest.next()).value));
        expectSilence();
        return { response, renewal, rest };
      },
    );
    // The next renewal is due even if the server has frozen.
    const dueMs = sent.monotonic + waitMs + Math.min(this.#ttlMs / 12, 1000) - performance.now();
    const due = setTimeout(() => response.destroy(), Math.max(dueMs, 0));
    const ended = rest
      .next()
      .catch(() => {})
      .finally(() => clearTimeout(due));
    if (renewal.refused[0]) throw errorOf(renewal.refused[0].refusal);
    // An answer that comes after the deadline must not bring the lease back.
    if (this.remainingMs > 0) this.#renewed = sent;
    await (renewal.waits ? ended : this.#pause(waitMs));
  }

  async #pause(ms: number): Promise<void> {
    await sleep(ms, undefined, { signal: this.signal }).catch(() => {});
  }
}
