import { schemaSql } from '../hookrail.js';

export function up(pgm) {
  // If the application connects as another role than its migrations, add '--grant' and that role.
  pgm.sql(schemaSql());
}

// Going back leaves the schema in place, since it may hold events that are not yet delivered.
export function down() {}
