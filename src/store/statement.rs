//! Plain SQL for diesel. Unlike `sql_query`, these statements are prepared once a connection.

use std::io::Write;

use chrono::{DateTime, Utc};
use diesel::QueryResult;
use diesel::deserialize::{self, FromSql};
use diesel::pg::{Pg, PgValue};
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};
use diesel::row::NamedRow;
use diesel::serialize::{self, IsNull, Output, ToSql};
use diesel::sql_types::{Array, BigInt, Binary, Bool, HasSqlType, Integer, Nullable, Text, Timestamptz, Untyped};
use diesel_async::{AsyncConnectionCore, AsyncPgConnection};

use super::commands::Kind;
use super::{Key, Result, StoreError};
use crate::model::attempt::ErrorCode;
use crate::model::names::{Action, Repository, Sequence, SubscriptionId};
use crate::model::progress::{Hold, State};
use crate::model::sharing::WorkerId;
use crate::model::subscription::Maker;
use crate::model::time::Timestamp;
use crate::model::token::Role;

/// The values of `$1`, `$2` and so on.
pub type Params<'a> = &'a [&'a dyn Param];

pub struct Statement<'a>(pub &'a str, pub Params<'a>);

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

pub struct Row(pub <AsyncPgConnection as AsyncConnectionCore>::Row<'static, 'static>);

impl Row {
    pub fn get<T: Typed + FromSql<T::Sql, Pg>>(&self, column: &str) -> Result<T> {
        NamedRow::get(&self.0, column).map_err(|error| StoreError::unreadable(format_args!("{column}: {error}")))
    }

    /// A count, which PostgreSQL has only signed types for.
    pub fn count(&self, column: &str) -> Result<u32> {
        self.get::<i32>(column)?.try_into().map_err(StoreError::unreadable)
    }
}

pub fn signed(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// One field of each row, as an array for `unnest`.
pub fn column<'a, R: 'a, T>(rows: impl IntoIterator<Item = &'a R>, field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.into_iter().map(field).collect()
}

/// As [`column`], except that a single row gives its value alone.
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    pub fn of<'a, R>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Self {
        match rows {
            [only] => Self::One(field(only)),
            _ => Self::Many(column(rows, field)),
        }
    }
}

impl<T: Param> Param for OneOrMany<T>
where
    Vec<T>: Param,
{
    fn bind<'b>(&'b self, out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        match self {
            Self::One(value) => value.bind(out),
            Self::Many(values) => values.bind(out),
        }
    }
}

/// A Rust type that has one SQL type.
pub trait Typed {
    type Sql: 'static;
}

pub trait Param {
    fn bind<'b>(&'b self, out: AstPass<'_, 'b, Pg>) -> QueryResult<()>;
}

impl<T: Typed + ToSql<T::Sql, Pg>> Param for T
where
    Pg: HasSqlType<T::Sql>,
{
    fn bind<'b>(&'b self, mut out: AstPass<'_, 'b, Pg>) -> QueryResult<()> {
        out.push_bind_param_value_only::<T::Sql, T>(self)
    }
}

impl<T: Typed + ?Sized> Typed for &T {
    type Sql = T::Sql;
}

impl<T: Typed> Typed for Option<T> {
    type Sql = Nullable<T::Sql>;
}

impl<T: Typed> Typed for Vec<T> {
    type Sql = Array<T::Sql>;
}

impl<T: Typed> Typed for [T] {
    type Sql = Array<T::Sql>;
}

macro_rules! typed {
    ($($rust:ty => $sql:ty),+) => {$(
        impl Typed for $rust {
            type Sql = $sql;
        }
    )+};
}

typed!(bool => Bool, i32 => Integer, i64 => BigInt, str => Text, String => Text, [u8] => Binary, Vec<u8> => Binary);

macro_rules! wrapping {
    ($($name:ident($inner:ty) => $sql:ty),+) => {$(
        typed!($name => $sql);

        impl ToSql<$sql, Pg> for $name {
            fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
                <$inner as ToSql<$sql, Pg>>::to_sql(&self.0, out)
            }
        }

        impl FromSql<$sql, Pg> for $name {
            fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
                <$inner as FromSql<$sql, Pg>>::from_sql(value).map(Self)
            }
        }
    )+};
}

wrapping!(Key(i64) => BigInt, Sequence(i64) => BigInt, WorkerId(i64) => BigInt, Timestamp(DateTime<Utc>) => Timestamptz);

macro_rules! spelled {
    ($($name:ty),+) => {$(
        typed!($name => Text);

        impl ToSql<Text, Pg> for $name {
            fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
                out.write_all(self.as_str().as_bytes())?;
                Ok(IsNull::No)
            }
        }

        impl FromSql<Text, Pg> for $name {
            fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
                Ok(std::str::from_utf8(value.as_bytes())?.parse()?)
            }
        }
    )+};
}

spelled!(Action, ErrorCode, Hold, Kind, Maker, Repository, Role, State, SubscriptionId);
