// Each test has a real server, from the binary that $FENCEKV names.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync } from "node:fs";
import { createServer, type IncomingMessage, request, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { resolve } from "node:path";
import { test, type TestContext } from "node:test";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";

import { Batch, Client, Fenced, Invalid, OutcomeUnknown, type View } from "fencekv";

const WITH_A_FEED =
  '"$0" init; "$0" scope create billing >&2; "$0" scope feed billing --keep 9 >&2';

async function serve(t: TestContext, setUp = '"$0" init', flags = "") {
  const options = { cwd: mkdtempSync("server-"), env: { ...process.env, FENCEKV_STORE: "store" } };
  const words = (script: string) => ["-ec", script, process.env.FENCEKV!];
  const start = (script: string) => {
    const child = spawn("sh", words(script), options);
    t.after(() => child.kill("SIGKILL"));
    return { child, line: once(child.stdout, "data").then((data) => String(data).trim()) };
  };
  const { child, line } = start(
    `${setUp}; exec "$0" serve --listen 127.0.0.1:0 --log-level off ${flags}`,
  );
  const url = await line;
  const read = (file: string) => readFileSync(resolve(options.cwd, file), "utf8");
  const key = read("store/admin.key");
  Object.assign(options.env, { FENCEKV_STORE: url, FENCEKV_API_KEY: key });
  const run = (script: string) => String(execFileSync("sh", words(script), options));
  return { child, url, key, read, run, start, store: new Client(url, key) };
}

/** Returns the proxy's URL. */
async function proxy(listener: RequestListener): Promise<string> {
  const server = createServer(listener);
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** A proxy that ends the answers on `route` after their first line. */
function cutting(url: string, route: string, onCut = () => {}): Promise<string> {
  return proxy((incoming, answer) => {
    const { url: path, method, headers } = incoming;
    const passOn = (reply: IncomingMessage) => {
      answer.writeHead(reply.statusCode!, reply.headers);
      if (!path!.startsWith(route)) return void reply.pipe(answer);
      reply.once("data", (data: Buffer) => {
        onCut();
        answer.end(data.subarray(0, data.indexOf("\n") + 1), () => reply.destroy());
      });
    };
    incoming.pipe(request(url + path, { method, headers }, passOn));
  });
}

async function keysOf(view: View): Promise<string[]> {
  const keys = [];
  for await (const entry of view.scan({ reverse: true })) keys.push(entry.key.toString("hex"));
  return keys;
}

void test("a replaced owner is refused with a typed error", async (t) => {
  const { store, key } = await serve(t);
  const old = await store.takeOver("billing", "a");
  await store.takeOver("billing", "b", { ifUnmoved: old });
  await assert.rejects(old.put("k", "v"), { name: "Fenced", code: "stale", mark: 2n, holder: "b" });
  await assert.rejects(old.get("k"), Fenced);
  await assert.rejects(store.takeOver("billing", "c", { ifUnmoved: old }), Fenced);
  assert.equal(await store.view("billing").get("k"), undefined);
  const logged = inspect([store, old], { depth: null });
  assert.ok(!logged.includes(old.token) && !logged.includes(key.trim()));
});

void test("writes in flight keep their order, and a bad one fails alone", async (t) => {
  const owner = await (await serve(t)).store.takeOver("billing", "a");
  const write = (n: number) => owner.write(new Batch().advance("s", n, n + 1).add("n", 1));
  const inFlight = Array.from({ length: 5000 }, (_, n) => write(n));
  const tooLarge = assert.rejects(owner.put("k".repeat(70_000), ""), Invalid);
  inFlight.push(write(5000));
  assert.equal(String((await owner.get("n"))?.value), "5001");
  await Promise.all([...inFlight, tooLarge]);
});

void test("conditions, ranges and any bytes", async (t) => {
  const owner = await (await serve(t)).store.takeOver("billing", "a");
  const [binary, large] = [Uint8Array.of(0xff, 0), Buffer.alloc(16 << 20, 0xff)];
  const digits = '{"n":12345678901234567890}';
  const batch = new Batch({ opId: "first" })
    .put("", digits)
    .put("a/1", "")
    .put("b", "")
    .put(binary, large);
  const { position } = await owner.write(batch);
  assert.ok((await owner.write(batch)).repeat);
  assert.ok((await owner.get(binary))?.value.equals(large));
  await assert.rejects(owner.write(new Batch().requireValue("b", "x").delete("b")), {
    code: "condition_failed",
  });
  await owner.write(
    new Batch().requirePresent("b").requireVersion("b", position).deletePrefix("a/"),
  );
  await owner.write(
    new Batch().put(Uint8Array.of(0xff, 0xff), "").deleteFrom(Uint8Array.of(0xff, 1)),
  );
  await assert.rejects(owner.scan("a" as never).next(), Invalid);
  assert.deepEqual(await keysOf(owner), ["ff00", "62", ""]);
  assert.equal(String((await owner.scan().next()).value?.value), digits);
});

void test("what would lose digits or characters is refused", () => {
  assert.throws(() => new Batch().add("n", 2 ** 53), Invalid);
  assert.throws(() => new Batch().put("\ud800", ""), Invalid);
  assert.throws(() => new Batch().put("k", undefined as never), Invalid);
});

void test("a lease aborts its signal with the cause", async (t) => {
  const { store } = await serve(t);
  const lease = await store.hold("leader", "a", { ttlMs: 60_000 });
  const signal = AbortSignal.timeout(100);
  await assert.rejects(store.hold("leader", "b", { ttlMs: 60_000, signal }), {
    name: "TimeoutError",
  });
  await Promise.all([once(lease.signal, "abort"), store.takeOver("leader", "b")]);
  assert.throws(() => lease.signal.throwIfAborted(), { code: "stale" });
});

void test("a lease that ran out while the event loop was blocked is over at once", async (t) => {
  const lease = await (await serve(t)).store.hold("leader", "a", { ttlMs: 2000 });
  assert.equal(lease.signal.aborted, false);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2100);
  assert.equal(lease.signal.aborted, true);
  assert.equal(lease.remainingMs, 0);
});

void test("a write that gets no answer has an unknown outcome", async (t) => {
  const { child, store, url, key } = await serve(t);
  const { token } = await store.takeOver("billing", "a");
  const owner = await new Client(url, key, { patienceMs: 1000 }).resume("billing", token);
  child.kill("SIGSTOP");
  await assert.rejects(owner.put("k", "v"), OutcomeUnknown);
  child.kill("SIGKILL");
  await once(child, "exit");
  await assert.rejects(owner.get("k"), { code: "unavailable" });
});

void test("a grant is installed, with every digit of its generation", async (t) => {
  const { store, run } = await serve(t, '"$0" keygen signer; "$0" init --public-key signer.pub');
  const { incarnation } = JSON.parse(run('"$0" scope create billing')) as { incarnation: string };
  const [claim, generation] = [await store.claim("billing", "a"), 2n ** 64n - 1n];
  const grant = run(
    `"$0" sign billing --key signer --incarnation ${incarnation} --generation ${generation} --claim ${claim}`,
  );
  const owner = await store.install("billing", grant);
  assert.deepEqual(
    [owner.generation, (await owner.put("k", "v")).generation],
    [generation, generation],
  );
});

void test("a server with an untrusted certificate is refused or passed over", async (t) => {
  const setUp = `"$0" init; openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a -keyout key.pem -out cert.pem \
    -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1`;
  const { store, url, key, read } = await serve(
    t,
    setUp,
    "--tls-cert-file cert.pem --tls-key-file key.pem",
  );
  await assert.rejects(store.takeOver("billing", "a"), Invalid);
  const plain = await serve(t);
  await new Client(`${url},${plain.url}`, plain.key).takeOver("billing", "a");
  await new Client(url, key, { tls: { ca: read("cert.pem") } }).takeOver("billing", "a");
});

void test("a refusal after a lost answer leaves the outcome unknown", async (t) => {
  const { url, key } = await serve(t);
  let envelopes = 0;
  const lossy = await proxy((incoming, answer) => {
    const { url: path, method, headers } = incoming;
    const isEnvelope = path === "/v1/commands";
    if (isEnvelope && ++envelopes > 1) {
      answer.writeHead(400).end('{"error":"invalid","class":"invalid"}');
      return;
    }
    const passOn = (reply: IncomingMessage) =>
      isEnvelope
        ? answer.writeHead(502).end()
        : reply.pipe(answer.writeHead(reply.statusCode!, reply.headers));
    incoming.pipe(request(url + path, { method, headers }, passOn));
  });
  const store = new Client(lossy, key);
  const owner = await store.takeOver("billing", "a");
  const add = () => assert.rejects(owner.write(new Batch().add("n", 1)), OutcomeUnknown);
  await Promise.all([add(), add()]);
  assert.equal(String((await owner.get("n"))?.value), "2");
  await store.close();
});

void test("the process outlives a lease whose refusal arrives with the end of its answer", async (t) => {
  const { url, key } = await serve(t);
  const store = new Client(await cutting(url, "/v1/session"), key);
  const lease = await store.hold("leader", "a", { ttlMs: 60_000 });
  await Promise.all([once(lease.signal, "abort"), store.takeOver("leader", "b")]);
  await nextTurn();
  assert.throws(() => lease.signal.throwIfAborted(), { code: "stale" });
  await store.close();
});

void test("renewals keep a gap when each answer ends at once", async (t) => {
  const { url, key } = await serve(t);
  let renewals = 0;
  const began = performance.now();
  const store = new Client(await cutting(url, "/v1/session", () => renewals++), key);
  const lease = await store.hold("leader", "a", { ttlMs: 60_000 });
  while (renewals < 20) await sleep(10);
  assert.ok(performance.now() - began > 15 * 50);
  await lease.release();
});

void test("a watch gives up when each answer ends at once", async (t) => {
  const { url, key } = await serve(t, WITH_A_FEED);
  const store = new Client(await cutting(url, "/v1/scopes"), key, { patienceMs: 1000 });
  await assert.rejects(store.watch("billing").next(), { code: "unavailable" });
});

void test("closing a client ends its waits and its watches", async (t) => {
  const { store, url, key } = await serve(t, WITH_A_FEED);
  const lease = await store.hold("leader", "a", { ttlMs: 60_000 });
  const other = new Client(url, key);
  const waiting = assert.rejects(other.hold("leader", "b", { ttlMs: 60_000 }), /is closed/);
  const events = other.watch("billing");
  await events.next();
  const watching = assert.rejects(events.next(), { code: "closed" });
  await Promise.all([other.close(), waiting, watching]);
  await lease.release();
});

void test("a signal ends a release that waits for a write", async (t) => {
  const { child, store } = await serve(t);
  const owner = await store.takeOver("billing", "a");
  child.kill("SIGSTOP");
  const write = owner.put("k", "v");
  await assert.rejects(owner.release(AbortSignal.timeout(100)), { name: "TimeoutError" });
  child.kill("SIGCONT");
  await write;
});

void test("a release that is given the lease's own signal frees the scope", async (t) => {
  const { store } = await serve(t);
  const derived = (signal: AbortSignal) => AbortSignal.any([signal, AbortSignal.timeout(60_000)]);
  for (const pass of [(signal: AbortSignal) => signal, derived]) {
    const lease = await store.hold("leader", "a", { ttlMs: 60_000 });
    await lease.release(pass(lease.signal));
    await assert.rejects(lease.put("k", "v"), { code: "released" });
  }
});

void test("a signal ends a hold during its first renewal", async (t) => {
  const { url, key } = await serve(t);
  const waiting = new AbortController();
  const store = new Client(await cutting(url, "/v1/session", () => waiting.abort()), key);
  const terms = { ttlMs: 60_000, signal: waiting.signal };
  await assert.rejects(store.hold("leader", "a", terms), { name: "AbortError" });
});

void test("the example elects another leader after a kill", async (t) => {
  const { start } = await serve(t);
  const first = start("exec node ../examples/leader.js a");
  await first.line;
  const second = start("exec node ../examples/leader.js b");
  first.child.kill("SIGKILL");
  assert.equal(await second.line, "b leads, as generation 2");
});
