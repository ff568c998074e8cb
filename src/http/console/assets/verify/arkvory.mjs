import { createHmac, timingSafeEqual } from 'node:crypto';

// `body` is a Buffer of the bytes as they arrived. In Express, use express.raw({ type: 'application/json' }).
export function verify(secret, headers, body) {
  const { 'x-arkvory-timestamp': time, 'x-arkvory-signature': signatures = '' } = headers;
  const wanted = Buffer.from('sha256=' + createHmac('sha256', secret).update(`${time}.`).update(body).digest('hex'));
  const isRecent = Math.abs(Date.now() / 1000 - Number(time)) <= 300;
  // While a secret is being replaced there are several signatures, and any will do.
  const given = signatures.split(',').map((signature) => Buffer.from(signature));
  return secret.length > 0 && isRecent && given.some((it) => it.length === wanted.length && timingSafeEqual(it, wanted));
}
