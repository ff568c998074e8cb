// A receiver for all the signed formats, with nothing but Node.
//   node receiver.mjs SECRET_FILE [PORT]
import { createHmac, timingSafeEqual } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';

/** Whether a request is Hookrail's. `body` is a Buffer of the bytes as they arrived. */
export function verify(secret, headers, body) {
  const mac = (key, prefix, encoding) => createHmac('sha256', key).update(prefix).update(body).digest(encoding);
  const isRecent = (seconds) => Math.abs(Date.now() / 1000 - Number(seconds)) <= 300;
  // In a rotation a header has several signatures, and any will do.
  const has = (header, separator, signature) => header.split(separator).some((candidate) => {
    const [given, wanted] = [Buffer.from(candidate), Buffer.from(signature)];
    return given.length === wanted.length && timingSafeEqual(given, wanted);
  });

  if (headers['webhook-signature']) {
    const key = Buffer.from(secret.replace(/^whsec_/, ''), 'base64');
    const { 'webhook-id': id, 'webhook-timestamp': time } = headers;
    return key.length >= 16 && isRecent(time)
      && has(headers['webhook-signature'], ' ', `v1,${mac(key, `${id}.${time}.`, 'base64')}`);
  }
  if (headers['x-arkvory-signature']) {
    const time = headers['x-arkvory-timestamp'];
    return isRecent(time) && has(headers['x-arkvory-signature'], ',', `sha256=${mac(secret, `${time}.`, 'hex')}`);
  }
  return has(headers['x-archyl-signature'] ?? '', ',', `sha256=${mac(secret, '', 'hex')}`);
}

const [secretFile, port = 9000] = process.argv.slice(2);
const secret = readFileSync(secretFile, 'utf8').trim();
// A real receiver keeps these in its database, in the transaction that acts on the event.
const seen = new Set();

const server = createServer((request, response) => {
  const chunks = [];
  request.on('data', (chunk) => chunks.push(chunk)).on('end', () => {
    const body = Buffer.concat(chunks);
    if (!verify(secret, request.headers, body)) return response.writeHead(401).end('bad signature');
    const message = JSON.parse(body);
    // In the svix format the body is the event's data alone, so the id is in a header.
    const events = request.headers['svix-id'] ? [{ id: request.headers['webhook-id'] }]
      : message.type === 'batch' && !message.id ? message.data : [message];
    for (const event of events) {
      const id = event.id ?? `${event.event}@${event.timestamp}`;
      if (!seen.has(id)) console.log('handled', id);
      seen.add(id);
    }
    response.writeHead(204).end();
  });
});
server.listen(port, '127.0.0.1', () => console.log(`listening on http://127.0.0.1:${server.address().port}/`));
