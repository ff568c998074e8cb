//! One connection to a database, as an application would hold it.

use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::runtime::RUNTIME;
use super::wait::WAIT_LIMIT;

pub struct Sql(Client);

impl Sql {
    #[track_caller]
    pub fn connect(url: &str) -> Self {
        Self::try_connect(url).unwrap()
    }

    pub fn try_connect(url: &str) -> Result<Self, String> {
        finish(rig::postgres::connect(url)).map(Self)
    }

    /// Runs statements, and returns their rows as text. NULL is the empty string.
    #[track_caller]
    pub fn run(&self, statements: &str) -> Vec<Vec<String>> {
        self.try_run(statements).unwrap()
    }

    /// Like [`Self::run`], but returns the server's error message instead of panicking.
    pub fn try_run(&self, statements: &str) -> Result<Vec<Vec<String>>, String> {
        let rows = finish(self.0.simple_query(statements))?.into_iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// The first column of the first row.
    #[track_caller]
    pub fn value(&self, query: &str) -> String {
        self.run(query).remove(0).remove(0)
    }

    /// Runs a prepared statement with parameters, and returns the number of rows that it affected.
    pub fn execute(&self, statement: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<u64, String> {
        finish(self.0.execute(statement, parameters))
    }

    #[track_caller]
    pub fn publish(&self, repository: &str, action: &str) {
        self.execute("SELECT hookrail.publish($1, $2)", &[&repository, &action]).unwrap();
    }
}

fn finish<T>(work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, String> {
    let result = RUNTIME.block_on(async { tokio::time::timeout(WAIT_LIMIT, work).await });
    let result = result.expect("the database answers in time");
    result.map_err(|error| error.as_db_error().map_or_else(|| format!("{error:?}"), |error| error.message().into()))
}
