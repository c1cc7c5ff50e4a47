/** `node calls.mjs SERVICE LOSSY DEAD ECHO`. test_typescript.py serves those, and checks what they saw. */

import assert from "node:assert/strict";
import { AllocateClient, Client, InputError, NotPendingError, ServiceError } from "tightrope-client";

const [service, lossy, dead, echo] = process.argv.slice(2);
const token = "the-token-for-everything";
const row = { subject: "law", words: 120 };

function refused(call, kind, message, status) {
  return assert.rejects(call, (error) => {
    assert.deepEqual([error.constructor, error.name, error.status], [kind, kind.name, status]);
    assert.match(error.message, message);
    return true;
  });
}

// Every call.
const router = new Client(`${service}/`, "router", { token });
const first = await router.decide(row, { explain: true });
assert.deepEqual(Object.keys(first.explanation), ["small", "large"]);
await router.settle(first.id, { spend: 0.25 });
await router.learn(first.id, { reward: 1 });
const past = await router.lookUp(first.id);
assert.deepEqual([past.state, past.row, past.reward, past.usage], ["ended", row, 1, { spend: 0.25 }]);
const [second, third] = await router.decideMany([row, row]);
await router.learnMany([{ id: second.id, reward: 0, usage: { spend: 0.5 } }]);
await router.cancel(third.id);
await router.correct("spend", 2, { reason: "a late bill", time: new Date() });
await router.setLimit("spend", 4);
const declined = await router.record(row, "large", { enforce: true, probability: 0.5 });
assert.deepEqual([declined.action, declined.declined_by, declined.suggested], [null, "spend", "small"]);
assert.equal((await router.account("spend")).used, 2.75);
assert.equal((await router.status()).pending, 0);
const own = { idempotencyKey: "job 1" };
assert.equal((await router.decide(row, own)).id, (await router.decide(row, own)).id);

// Refusals, none of which changes anything.
const before = await router.status();
await refused(router.cancel(third.id), NotPendingError, /is not pending/, 404);
await refused(router.cancel("../account?name=spend"), InputError, /no such route/, 404);
await refused(router.account("a&name=b#"), InputError, /'a&name=b#'/, 404);
await refused(router.decide({ subject: "law" }), InputError, /no column 'words'/, 422);
await refused(router.settle(first.id, { spend: NaN }), InputError, /'spend' is NaN/);
await refused(router.settle(first.id, new Map([["spend", 1]])), InputError, /'usage' is a Map/);
await refused(router.correct("spend", 1, { reason: "a slip", time: new Date("?") }), InputError, /invalid date/);
await refused(router.decide({ ...row, words: 1n }), InputError, /cannot be sent as JSON/);
await refused(router.decide(row, { idempotencyKey: "é\n" }), InputError, /idempotencyKey/);
await refused(new Client(service, "router").status(), ServiceError, /token/, 401);
await refused(new Client(service, "router", { token: "reader" }).decide(row), ServiceError, /'decide'/, 403);
await assert.rejects(router.decide(row, { signal: AbortSignal.abort() }), { name: "AbortError" });
assert.deepEqual(await router.status(), before);
for (const [url, options] of [["127.0.0.1"], [[]], ["http://me:sesame@127.0.0.1"], [service, { token: "sesame\n" }]]) {
  assert.throws(() => new Client(url, "router", options), (e) => e instanceof InputError && !/sesame/.test(e.stack));
}

// An allocator, whose row comes after. It is told this round's prices ahead.
const planner = new AllocateClient(service, "planner", { token });
const prices = { price_east: 31, price_west: 48, demand: 12 };
for (let round = 0; round < 20; round++) await planner.learn((await planner.decide()).id, prices);
const told = await planner.decide({}, { ahead: { price_east: new Float64Array([900, 1]) }, explain: true });
assert.deepEqual([told.allocation.east, Object.keys(told.explanation.prices)], [0, ["demand"]]);
await planner.learn(told.id, prices);
assert.equal((await planner.account("demand")).allowance, 21 * 12);
await refused(planner.decide({}, { ahead: { price: [1] } }), InputError, /does not read/, 422);
await refused(new Client(service, "planner", { token }).decide(), ServiceError, /served dispatch policy/, 201);

// A replica that is down, and one whose answers are lost. The last two stall.
const patient = new Client([dead, lossy], "lossy", { token });
const decision = await patient.decide(row);
await patient.learn(decision.id, { reward: 1, usage: { spend: 0.5 }, final: false });
await assert.rejects(patient.status({ signal: AbortSignal.timeout(300) }), { name: "TimeoutError" });
await refused(new Client(lossy, "lossy", { token, timeoutMs: 300 }).status(), ServiceError, /within 300 ms/);

// Each replica asks for a wait beyond the timeout. Then comes a redirect, and then a wait that is over.
const scripted = new Client([`${echo}/one`, `${echo}/other`], "router", { timeoutMs: 10_000 });
await refused(scripted.decide({}), ServiceError, /within 10000 ms: the service answered 503/);
await refused(scripted.decide({}), ServiceError, /307/, 307);
assert.equal((await scripted.decide({ echo: "a", embedding: new Float32Array([0.5, 1]) })).action, "a");

console.log(decision.id);
