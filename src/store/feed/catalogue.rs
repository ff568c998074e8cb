//! The catalogue of actions.

use diesel::prelude::*;
use diesel::sql_types::Bool;

use crate::model::catalogue::{CatalogueEntry, MAX_ACTIONS};
use crate::model::event::Data;
use crate::model::names::Action;
use crate::store::db::advisory_lock::AdvisoryLock;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::schema::actions;
use crate::store::types::signed;

#[derive(Queryable, QueryableByName)]
#[diesel(table_name = actions)]
struct Row {
    name: Action,
    description: String,
    example: Option<String>,
}

impl From<Row> for CatalogueEntry {
    fn from(Row { name, description, example }: Row) -> Self {
        Self { name, description, example: example.map(Data::stored) }
    }
}

/// Adds or replaces an entry. Returns false if the action is new and the catalogue is full. Must run in a transaction.
pub async fn put(conn: &mut Conn, entry: &CatalogueEntry) -> Result<bool> {
    AdvisoryLock::Catalogue.take(conn).await?;
    if conn.one::<i64>(actions::table.filter(actions::name.ne(&entry.name)).count()).await? >= MAX_ACTIONS as i64 {
        return Ok(false);
    }
    let columns =
        (actions::description.eq(&entry.description), actions::example.eq(entry.example.as_ref().map(Data::as_str)));
    let insert = diesel::insert_into(actions::table).values((actions::name.eq(&entry.name), columns));
    conn.execute(insert.on_conflict(actions::name).do_update().set(columns)).await?;
    Ok(true)
}

/// Returns whether the action was in the catalogue.
pub async fn remove(conn: &mut Conn, name: &Action) -> Result<bool> {
    Ok(conn.transaction(async |conn| conn.execute(diesel::delete(actions::table.find(name))).await).await? > 0)
}

pub async fn find(conn: &mut Conn, name: &Action) -> Result<Option<CatalogueEntry>> {
    Ok(conn.optional::<Row>(actions::table.find(name)).await?.map(Into::into))
}

/// Returns up to `limit` entries by name, with about `bytes` of examples at most, and whether more entries follow.
pub async fn page(
    conn: &mut Conn,
    after: Option<&Action>,
    limit: usize,
    bytes: usize,
) -> Result<(Vec<CatalogueEntry>, bool)> {
    #[derive(QueryableByName)]
    struct PageRow {
        #[diesel(embed)]
        entry: Row,
        #[diesel(sql_type = Bool)]
        fits: bool,
    }
    let after = after.map_or("", Action::as_str);
    let found: Vec<PageRow> =
        conn.all(sql_file!("catalogue/page.sql", after, signed(limit + 1), signed(bytes))).await?;
    let count = found.len();
    let page = Vec::from_iter(found.into_iter().take(limit).filter(|it| it.fits).map(|it| it.entry.into()));
    let has_more = page.len() < count;
    Ok((page, has_more))
}

/// Every action, with its description.
pub async fn descriptions(conn: &mut Conn) -> Result<Vec<(Action, String)>> {
    conn.all(actions::table.select((actions::name, actions::description))).await
}
