// All that the application needs to know about Hookrail.
import { execFileSync } from 'node:child_process';

/** Publishes an event. `client` must be the one that began the transaction, and not the pool. */
export async function publish(client, repository, action, data, { key, idempotencyKey } = {}) {
  // Left to itself, node-postgres sends a JavaScript array as a PostgreSQL array, so [] would arrive as {}.
  await client.query('SELECT hookrail.publish($1, $2, $3, key => $4, idempotency_key => $5)', [
    repository, action, JSON.stringify(data), key, idempotencyKey,
  ]);
}

/** The SQL that creates or updates the schema `hookrail`, from the installed `hookrail` program. */
export function schemaSql(...flags) {
  return execFileSync('hookrail', ['migrate', '--print-sql', ...flags], { encoding: 'utf8' });
}
