//! The fault run's own tables, which show what a database has committed. Erasure and retention leave no trace of an
//! event's content, so two triggers keep a ledger of the events. It is lost or kept together with them.

use tokio_postgres::Row;

use crate::common::database::Database;
use crate::traffic::history::{REPOSITORIES, ROWS};
use crate::traffic::losses::DatabaseContents;

/// A publish's number is the first number in its data.
const PUBLISH: &str = "substring(data FROM '[0-9]+')::bigint";

pub async fn create(database: Database) -> anyhow::Result<()> {
    let tables = format!(
        r#"CREATE SCHEMA lab;
        CREATE TABLE lab.rows (repository bigint, number bigint, state bigint);
        INSERT INTO lab.rows SELECT r - 1, n - 1 FROM generate_series(1, {REPOSITORIES}) r, generate_series(1, {ROWS}) n;
        CREATE TABLE lab.row_commits (position bigserial, repository bigint, number bigint, publish bigint);

        CREATE TABLE lab.ledger (repository text COLLATE "C", sequence bigint, publish bigint, erased boolean);
        CREATE INDEX ON lab.ledger (repository, sequence);
        CREATE FUNCTION lab.note_event() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO lab.ledger
            SELECT repository, sequence, {PUBLISH}, false FROM appended WHERE repository <> 'hookrail';
            RETURN NULL;
        END $$;
        CREATE TRIGGER note_event AFTER INSERT ON hookrail.events REFERENCING NEW TABLE AS appended
            EXECUTE FUNCTION lab.note_event();
        CREATE FUNCTION lab.note_erasure() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$ BEGIN
            UPDATE lab.ledger SET erased = true WHERE repository = NEW.repository AND sequence = NEW.sequence;
            RETURN NULL;
        END $$;
        CREATE TRIGGER note_erasure AFTER UPDATE ON hookrail.events FOR EACH ROW WHEN (NEW.data IS NULL)
            EXECUTE FUNCTION lab.note_erasure();"#
    );
    Ok(database.connect().await?.batch_execute(&tables).await?)
}

fn number(row: &Row, column: usize) -> usize {
    row.get::<_, i64>(column) as usize
}

/// No client may be writing to the database.
pub async fn contents(database: Database) -> anyhow::Result<DatabaseContents> {
    let (client, mut contents) = (database.connect().await?, DatabaseContents::default());
    let events = "SELECT l.publish, l.sequence, l.erased, e.sequence IS NULL
                  FROM lab.ledger l LEFT JOIN hookrail.events e USING (repository, sequence)";
    for row in client.query(events, &[]).await? {
        let publish = number(&row, 0);
        contents.sequences.insert(publish, number(&row, 1) as u64);
        if row.get(2) {
            contents.erased.insert(publish);
        }
        if row.get(3) {
            contents.removed.insert(publish);
        }
    }
    let inbox = format!("SELECT {PUBLISH} FROM hookrail.inbox WHERE repository <> 'hookrail'");
    contents.inbox = client.query(&inbox, &[]).await?.iter().map(|row| number(row, 0)).collect();
    // A subscription's number follows the `s` of its id.
    let cursors = "SELECT substr(s.id, 2)::bigint, p.cursor
                   FROM hookrail.subscriptions s JOIN hookrail.progress p ON p.subscription = s.key WHERE s.id LIKE 's%'";
    for row in client.query(cursors, &[]).await? {
        contents.cursors.insert(number(&row, 0), number(&row, 1) as u64);
    }
    for row in client.query("SELECT repository, number, publish FROM lab.row_commits ORDER BY position", &[]).await? {
        contents.row_commits.entry((number(&row, 0), number(&row, 1))).or_default().push(number(&row, 2));
    }
    for row in client.query("SELECT repository, number, state FROM lab.rows WHERE state IS NOT NULL", &[]).await? {
        contents.row_states.insert((number(&row, 0), number(&row, 1)), number(&row, 2));
    }
    Ok(contents)
}
