import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { after, before, beforeEach, describe, it } from 'node:test';
import pg from 'pg';
import { publish, schemaSql } from './hookrail.js';
import { placeOrder, SeatTaken } from './orders.js';

const url = process.env.TEST_DATABASE_URL;
assert.ok(url, 'TEST_DATABASE_URL must name a database that the tests may empty');
const pool = new pg.Pool({ connectionString: url });
const published = async () => (await pool.query('SELECT action, key, data FROM hookrail.published')).rows;

describe('orders', () => {
  before(async () => {
    execFileSync('npm', ['run', 'migrate'], { env: { ...process.env, DATABASE_URL: url } });
    await pool.query(schemaSql('--for-tests'));
  });
  beforeEach(() => pool.query('TRUNCATE orders, tickets; SELECT hookrail.reset()'));
  after(() => pool.end());

  it('publishes an event for an order', async () => {
    const id = await placeOrder(pool, 'ada', ['A1', 'A2']);
    const data = { customer: 'ada', seats: ['A1', 'A2'] };
    assert.deepEqual(await published(), [{ action: 'order.placed', key: String(id), data }]);
  });

  it('publishes nothing for an order that is rolled back', async () => {
    await placeOrder(pool, 'ada', ['A1']);
    await assert.rejects(placeOrder(pool, 'bob', ['A2', 'A1']), SeatTaken);
    assert.deepEqual((await published()).map(({ data }) => data.customer), ['ada']);
  });

  it('publishes an empty array as an array', async () => {
    await publish(pool, 'orders', 'seats.listed', []);
    assert.deepEqual(await published(), [{ action: 'seats.listed', key: null, data: [] }]);
  });
});
