import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import pg from 'pg';
import { placeOrder, SeatTaken } from './orders.js';

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on('error', console.error);

const server = createServer(async (request, response) => {
  const answer = (status, body) => response.writeHead(status, { 'content-type': 'application/json' }).end(JSON.stringify(body));
  if (request.method !== 'POST' || request.url !== '/orders') return answer(404, { error: 'only POST /orders exists' });
  try {
    const form = new URLSearchParams(await text(request));
    const [customer, seats] = [form.get('customer'), form.getAll('seat')];
    if (!customer || seats.length === 0) return answer(400, { error: 'customer and seat are required' });
    answer(201, { id: await placeOrder(pool, customer, seats) });
  } catch (error) {
    if (error instanceof SeatTaken) return answer(409, { error: error.message });
    console.error(error);
    answer(500, { error: 'internal error' });
  }
});
server.listen(process.env.PORT ?? 8000, '127.0.0.1', () => console.log(`listening on http://127.0.0.1:${server.address().port}/`));
