import { createHmac, timingSafeEqual } from 'node:crypto';

// `body` is a Buffer of the bytes as they arrived. In Express, use express.raw({ type: 'application/json' }).
export function verify(secret, headers, body) {
  const wanted = Buffer.from('sha256=' + createHmac('sha256', secret).update(body).digest('hex'));
  const given = Buffer.from(headers['x-archyl-signature'] ?? '');
  return secret.length > 0 && given.length === wanted.length && timingSafeEqual(given, wanted);
}
