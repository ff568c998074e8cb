//! Runs statements that are written in SQL. Unlike diesel's `sql_query`, each is prepared once for each connection.

use diesel::QueryResult;
use diesel::pg::Pg;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::query_dsl::RunQueryDslSupport;
use diesel::serialize::ToSql;
use diesel::sql_types::{HasSqlType, Untyped};

use crate::store::types::BindType;

/// The statement in the file at `$path`, relative to the caller, with the values of `$1`, `$2` and so on.
macro_rules! sql_file {
    ($path:literal $(, $param:expr)* $(,)?) => {
        $crate::store::db::statement::Statement(include_str!($path), &[$(&$param),*])
    };
}
pub(in crate::store) use sql_file;

/// SQL text and its parameters. The rows are read into a type that derives `QueryableByName`.
pub struct Statement<'a>(pub &'a str, pub &'a [&'a dyn Param]);

impl Query for Statement<'_> {
    type SqlType = Untyped;
}

impl QueryId for Statement<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl QueryFragment<Pg> for Statement<'_> {
    fn walk_ast<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_sql(self.0);
        self.1.iter().try_for_each(|param| param.bind(out.reborrow()))
    }
}

impl RunQueryDslSupport for Statement<'_> {}

pub trait Param: Sync {
    fn bind<'b>(&'b self, out: AstPass<'_, 'b, Pg>) -> QueryResult<()>;
}

impl<T: BindType + ToSql<T::Sql, Pg> + Sync> Param for T
where
    Pg: HasSqlType<T::Sql>,
{
    fn bind<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_bind_param_value_only::<T::Sql, T>(self)
    }
}

/// One field of each row, as an array for `unnest`.
pub fn column<'a, R: 'a, T>(rows: impl IntoIterator<Item = &'a R>, field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.into_iter().map(field).collect()
}
