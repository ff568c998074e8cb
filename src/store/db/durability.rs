//! Finds the server's settings under which it may lose what it has committed. They are warnings and not errors, since
//! some hosted databases and file systems make them safe by other means.

use diesel::prelude::*;
use diesel::sql_types::Text;

use super::conn::Conn;
use super::statement::Statement;
use crate::store::error::Result;

/// Each setting, its risky value, and what can then lose events.
const RISKS: [(&str, &str, &str); 3] = [
    ("fsync", "off", "a power cut or a crash of its machine"),
    ("full_page_writes", "off", "a power cut or a crash of its machine"),
    ("data_sync_retry", "on", "a failed write to its disk"),
];

pub async fn warnings(conn: &mut Conn) -> Result<Vec<String>> {
    #[derive(QueryableByName)]
    struct Setting {
        #[diesel(sql_type = Text)]
        value: String,
    }
    let mut warnings = Vec::new();
    for (name, risky, danger) in RISKS {
        let Setting { value } = conn.one(Statement("SELECT current_setting($1) AS value", &[&name])).await?;
        if value == risky {
            warnings.push(format!(
                "the database has {name} = {risky}, so events can be lost in {danger}, even after they were accepted. \
                 Change that setting, unless your provider's storage makes it safe"
            ));
        }
    }
    Ok(warnings)
}
