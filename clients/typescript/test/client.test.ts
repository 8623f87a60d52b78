// Runs against the new, empty server at MEMROUTE_URL. `make test-hosts` starts one.
import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, MemrouteError, type Schemas } from "memroute";

const url = process.env.MEMROUTE_URL!;
const memory = new Client({ url: `${url}/v1/`, token: process.env.OPERATOR_TOKEN! });
const NOTES = "web:笔记&notes";
const NEWS = "Atlas slips to May 9，延期了";

const refused = (status: number, cause: RegExp) => (error: unknown) =>
  error instanceof MemrouteError && error.status === status && cause.test(error.message);

test("what is said in one channel is recalled in another, for its readers only", async () => {
  await memory.ingest({
    events: [
      { type: "channel", channel: NOTES, readers: "members", members: ["web:ann"] },
      { type: "channel", channel: "web:dm", readers: "members", members: ["web:ann"] },
      { type: "message", channel: NOTES, id: "1", author: "web:ann", text: NEWS },
    ],
  });
  const text = "how is Atlas going?";
  const context: Schemas["Context"] = await memory.context({ channel: "web:dm", speaker: "web:ann", text });

  assert.equal(context.items[0].text, NEWS);
  assert.equal((await memory.context({ channel: "web:bobs", speaker: "web:bob", text })).text, "");
  assert.deepEqual((await memory.explain({ decision: context.decision })).loaded, context.loaded);
  assert.equal((await memory.messages({ channel: NOTES, cursor: null })).messages[0].text, NEWS);
});

test("a token does what its role allows until it is revoked", async () => {
  const bot = new Client({ url, token: (await memory.createToken({ name: "ts-bot", role: "bot" })).token });
  await bot.status();
  await assert.rejects(bot.tokens(), refused(403, /role/));

  assert.equal(await memory.revokeToken({ name: "ts-bot" }), undefined);
  await assert.rejects(bot.status(), refused(401, /token/));
});

test("wrong arguments fail to compile, and the server names their cause", async () => {
  // @ts-expect-error: the speaker is missing
  await assert.rejects(memory.context({ channel: "web:dm", text: "hi" }), refused(422, /speaker/));
  // @ts-expect-error: a message needs its text
  const sent = memory.ingest({ events: [{ type: "message", channel: NOTES, id: "2", author: "web:ann" }] });
  await assert.rejects(sent, refused(422, /text/));
  await assert.rejects(memory.revokeToken({ name: ".." }), refused(404, /none called/));
});

test("a call can be aborted", async () => {
  await assert.rejects(memory.status({}, { signal: AbortSignal.abort() }), { name: "AbortError" });
});
