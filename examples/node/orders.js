import { publish } from './hookrail.js';

const UNIQUE_VIOLATION = '23505';

export class SeatTaken extends Error {}

/** Returns the new order's id. */
export async function placeOrder(pool, customer, seats) {
  const client = await pool.connect();
  try {
    await client.query('BEGIN');
    const { rows: [{ id }] } = await client.query('INSERT INTO orders (customer) VALUES ($1) RETURNING id', [customer]);
    await publish(client, 'orders', 'order.placed', { customer, seats }, { key: id });
    // If a seat is taken, the order and its event roll back together.
    await client.query('INSERT INTO tickets (seat, order_id) SELECT unnest($1::text[]), $2', [seats, id]);
    await client.query('COMMIT');
    return id;
  } catch (error) {
    await client.query('ROLLBACK');
    throw error.code === UNIQUE_VIOLATION ? new SeatTaken('a seat is taken') : error;
  } finally {
    client.release();
  }
}
