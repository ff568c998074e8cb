import { createHmac, timingSafeEqual } from 'node:crypto';

// `body` is a Buffer of the bytes as they arrived. In Express, use express.raw({ type: 'application/json' }).
export function verify(secret, headers, body) {
  const { 'webhook-id': id, 'webhook-timestamp': time, 'webhook-signature': signatures = '' } = headers;
  const key = Buffer.from(secret.replace(/^whsec_/, ''), 'base64');
  const wanted = Buffer.from('v1,' + createHmac('sha256', key).update(`${id}.${time}.`).update(body).digest('base64'));
  const isRecent = Math.abs(Date.now() / 1000 - Number(time)) <= 300;
  // While a secret is being replaced there are several signatures, and any will do.
  const given = signatures.split(' ').map((signature) => Buffer.from(signature));
  return key.length >= 16 && isRecent && given.some((it) => it.length === wanted.length && timingSafeEqual(it, wanted));
}
