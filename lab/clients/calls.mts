// Makes every call of the API through the types that openapi-typescript generates.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import createClient from 'openapi-fetch';
import type { paths } from './generated.js';

const client = createClient<paths>({
  baseUrl: process.env.HOOKRAIL_URL,
  headers: { authorization: `Bearer ${process.env.HOOKRAIL_TOKEN}` },
});
const { GET, POST, PATCH, PUT, DELETE } = client;
const documented = Object.entries<object>(JSON.parse(readFileSync('openapi.json', 'utf8')).paths);
const uncalled = new Set(documented.flatMap(([path, item]) => Object.keys(item).map((method) => `${method} ${path}`)));
const total = uncalled.size;
client.use({ onRequest: ({ request, schemaPath }) => void uncalled.delete(`${request.method.toLowerCase()} ${schemaPath}`) });

async function ok<T>(call: Promise<{ data?: T; error?: unknown; response: Response }>): Promise<T> {
  const { data, error, response } = await call;
  assert(response.ok, `${response.url}: ${JSON.stringify(error)}`);
  return data as T;
}

const [repository, id, since] = ['typescript', 'typescript', '2020-01-01T00:00:00Z'];
const [hook, feed] = [{ params: { path: { id } } }, { params: { path: { repository } } }];
const parked = (sequence: string) => ({ params: { path: { id, sequence } } });
const first = { params: { path: { repository, sequence: '1' } } };

await ok(POST('/api/v1/subscriptions', { body: { id, repository, url: process.env.RECEIVER, retry: { first: '1s' } } }));
assert.equal((await ok(PATCH('/api/v1/subscriptions/{id}', { ...hook, body: { name: 'Named', actions: null } }))).name, 'Named');
await ok(POST('/api/v1/subscriptions/{id}/rotate-secret', hook));
await ok(POST('/api/v1/subscriptions/{id}/rotate-secret', { ...hook, body: { overlap: '1h' } }));
assert.equal((await ok(GET('/api/v1/subscriptions/{id}', hook))).oldSecretsUntil.length, 2);
assert.equal((await ok(GET('/api/v1/subscriptions', { params: { query: { repository } } }))).items[0].id, id);
await ok(POST('/api/v1/subscriptions/{id}/pause', hook));

const event = { action: 'order.paid', key: 'k', data: { order: 4711 } };
const published: string = (await ok(POST('/api/v1/repositories/{repository}/events', { ...feed, body: event }))).id;
assert.equal(published, 'typescript:1');
assert.equal((await ok(POST('/api/v1/repositories/{repository}/events', { ...feed, body: [event, event] }))).items?.length, 2);
assert.equal((await ok(GET('/api/v1/repositories/{repository}/changes', feed))).head, '3');
await ok(GET('/api/v1/repositories'));
const search = { params: { path: { repository }, query: { contains: '4711', since } } };
assert.equal((await ok(GET('/api/v1/repositories/{repository}/events', search))).items.length, 3);

for (const sequence of '123') await ok(POST('/api/v1/subscriptions/{id}/skip', { ...hook, body: { sequence } }));
assert.equal((await ok(GET('/api/v1/subscriptions/{id}/parked', hook))).items.length, 3);
await ok(GET('/api/v1/subscriptions/{id}/stuck', hook));
assert.equal((await ok(GET('/api/v1/repositories/{repository}/events/{sequence}', first))).deliveries[0].state, 'parked');
assert.equal((await ok(POST('/api/v1/subscriptions/{id}/parked/{sequence}/retry', parked('1')))).outcome, 'success');
await ok(DELETE('/api/v1/subscriptions/{id}/parked/{sequence}', parked('2')));
await ok(POST('/api/v1/subscriptions/{id}/parked/retry', hook));
await ok(POST('/api/v1/subscriptions/{id}/test', hook));
const attempt = await ok(POST('/api/v1/subscriptions/{id}/resend', { ...hook, body: { sequence: '1' } }));
assert('outcome' in attempt && attempt.outcome === 'success');
const { next } = await ok(GET('/api/v1/subscriptions/{id}/attempts', { params: { path: { id }, query: { limit: 1 } } }));
await ok(GET('/api/v1/subscriptions/{id}/attempts', { params: { path: { id }, query: { after: next ?? undefined } } }));
assert.equal((await ok(GET('/api/v1/subscriptions/{id}/resend/count', { params: { path: { id }, query: { since } } }))).total, 3);
await ok(POST('/api/v1/subscriptions/{id}/resend', { ...hook, body: { since } }));
assert.equal((await ok(GET('/api/v1/subscriptions/{id}/resend', hook))).state, 'running');
await ok(DELETE('/api/v1/subscriptions/{id}/resend', hook));
assert((await ok(GET('/api/v1/subscriptions/{id}/replay/count', { params: { path: { id }, query: { since } } }))).movesBack);
assert.equal((await ok(POST('/api/v1/subscriptions/{id}/replay', { ...hook, body: { since } }))).cursor, '0');
await ok(POST('/api/v1/subscriptions/{id}/resume', hook));

const [action, named] = [{ params: { path: { name: '2fa.on' } } }, { params: { path: { repository } } }];
await ok(PUT('/api/v1/actions/{name}', { ...action, body: { description: 'On', example: { a: 1 } } }));
assert.deepEqual((await ok(GET('/api/v1/actions'))).items, [await ok(GET('/api/v1/actions/{name}', action))]);
await ok(DELETE('/api/v1/actions/{name}', action));
assert.match((await ok(POST('/api/v1/repositories/{repository}/portal', named))).url, /sign-in/);
await ok(DELETE('/api/v1/repositories/{repository}/portal', named));
await ok(PUT('/api/v1/repositories/{repository}', { ...named, body: { notify: ['a@b.example'] } }));
assert.deepEqual((await ok(GET('/api/v1/repositories/{repository}', named))).notify, ['a@b.example']);
await ok(POST('/api/v1/subscriptions/{id}/retry', hook));

assert(Array.isArray((await ok(GET('/api/v1/summary'))).troubled));
assert((await ok(GET('/api/v1/storage'))).eventsBytes > 0);
const token = await ok(POST('/api/v1/tokens', { body: { name: 'typescript', role: 'read' } }));
await ok(GET('/api/v1/tokens'));
await ok(DELETE('/api/v1/tokens/{id}', { params: { path: { id: token.id } } }));
await ok(DELETE('/api/v1/repositories/{repository}/events/{sequence}', first));
await ok(DELETE('/api/v1/repositories/{repository}/events', { params: { path: { repository }, query: { key: 'k' } } }));
await ok(DELETE('/api/v1/subscriptions/{id}', hook));
await ok(DELETE('/api/v1/repositories/{repository}', feed));
assert.deepEqual([...uncalled], []);
console.log(`TypeScript: all ${total} calls work.`);
