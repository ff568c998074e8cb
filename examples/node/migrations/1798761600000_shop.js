export function up(pgm) {
  pgm.createTable('orders', { id: 'id', customer: { type: 'text', notNull: true } });
  pgm.createTable('tickets', {
    seat: { type: 'text', primaryKey: true },
    order_id: { type: 'integer', notNull: true, references: 'orders' },
  });
}
