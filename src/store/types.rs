//! Conversions between Hookrail's types and SQL types.

use std::io::Write;

use chrono::{DateTime, Utc};
use diesel::deserialize::{self, FromSql, FromSqlRow};
use diesel::expression::AsExpression;
use diesel::pg::data_types::PgInterval;
use diesel::pg::{Pg, PgValue};
use diesel::serialize::{self, IsNull, Output, ToSql};
use diesel::sql_types::{Array, BigInt, Binary, Bool, Integer, Nullable, Text, Timestamptz};

use crate::model::attempt::{ErrorCode, Trigger};
use crate::model::cluster::continuity::Discontinuity;
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::links::WebUrl;
use crate::model::names::{Action, EventKey, Repository, Sequence, SubscriptionId};
use crate::model::notice::{MailAddress, News, Topic};
use crate::model::order::Order;
use crate::model::progress::{CommandKind, State, Suspension};
use crate::model::subscription::{Format, Manager};
use crate::model::time::Timestamp;
use crate::model::token::{Role, TokenHash};

/// The primary key of a subscription. Unlike a subscription's id, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, AsExpression, FromSqlRow)]
#[diesel(sql_type = BigInt)]
pub struct SubscriptionKey(pub(super) i64);

impl SubscriptionKey {
    pub const BEFORE_ALL: Self = Self(0);
}

/// Converts a count to `i32`, since PostgreSQL has no unsigned types. A count that is too large saturates.
pub fn signed(count: impl TryInto<i32>) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

pub fn unsigned(count: impl TryInto<u32>) -> u32 {
    count.try_into().unwrap_or_default()
}

pub fn interval(duration: std::time::Duration) -> PgInterval {
    PgInterval::from_microseconds(duration.as_micros().try_into().unwrap_or(i64::MAX))
}

/// Gives a Rust type the SQL type that it is bound as in a [`super::db::statement::Statement`].
pub trait BindType {
    type Sql: 'static;
}

impl<T: BindType + ?Sized> BindType for &T {
    type Sql = T::Sql;
}

impl<T: BindType> BindType for Option<T> {
    type Sql = Nullable<T::Sql>;
}

impl<T: BindType> BindType for Vec<T> {
    type Sql = Array<T::Sql>;
}

impl<T: BindType> BindType for [T] {
    type Sql = Array<T::Sql>;
}

macro_rules! typed {
    ($($rust:ty => $sql:ty),+) => {$(
        impl BindType for $rust {
            type Sql = $sql;
        }
    )+};
}

typed!(bool => Bool, i32 => Integer, i64 => BigInt, str => Text, String => Text, [u8] => Binary, Vec<u8> => Binary);

macro_rules! stored_as_inner {
    ($($name:ident($inner:ty) => $sql:ident),+) => {$(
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

stored_as_inner!(
    SubscriptionKey(i64) => BigInt,
    Sequence(i64) => BigInt,
    WorkerId(i64) => BigInt,
    Timestamp(DateTime<Utc>) => Timestamptz
);

macro_rules! stored_as_text {
    ($($name:ident),+) => {$(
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

stored_as_text!(
    Action,
    CommandKind,
    ErrorCode,
    EventKey,
    Format,
    Discontinuity,
    Suspension,
    MailAddress,
    Manager,
    News,
    Order,
    Repository,
    Role,
    State,
    SubscriptionId,
    Topic,
    Trigger,
    WebUrl
);

typed!(TokenHash => Binary);

impl ToSql<Binary, Pg> for TokenHash {
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
        <[u8] as ToSql<Binary, Pg>>::to_sql(&self.0, out)
    }
}

impl FromSql<Binary, Pg> for TokenHash {
    fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
        Ok(Self(value.as_bytes().try_into()?))
    }
}
