//! Passes many rows to one statement, with the columns matched by name.
//!
//! Each column is bound as one array, which costs PostgreSQL less than an array of a composite type, and needs no type
//! whose OID a restore would change. The statement's text has placeholders, which [`expand`] fills in:
//!
//! | Placeholder | Becomes |
//! |---|---|
//! | `{rows NAME}` | A subquery that returns the rows of the set `NAME`. |
//! | `{columns NAME}` | The names of its [`RowSet::stored`] columns. |
//! | `{columns NAME of ALIAS}` | The same, each qualified with `ALIAS`. |

use diesel::Column;

use super::statement::{Param, column};
use crate::store::types::BindType;

/// Rows of type `R`, whose columns are being chosen. Which columns a set has must not depend on its rows, since a
/// statement's text is made only once.
pub struct RowSet<'a, R> {
    rows: &'a [R],
    bound: BoundRows<'a>,
}

/// The parameters for one set of rows.
pub struct BoundRows<'a> {
    name: &'static str,
    /// There is one row, which is bound as plain values and not as arrays.
    is_single: bool,
    columns: Vec<BoundColumn<'a>>,
}

struct BoundColumn<'a> {
    name: &'static str,
    is_stored: bool,
    values: Box<dyn Param + Send + 'a>,
}

impl<'a, R> RowSet<'a, R> {
    pub fn new(name: &'static str, rows: &'a [R]) -> Self {
        Self { rows, bound: BoundRows { name, is_single: false, columns: Vec::with_capacity(24) } }
    }

    /// A set of one row, which is bound without arrays. The statement then has another text than for [`Self::new`].
    pub fn single(name: &'static str, row: &'a R) -> Self {
        let mut set = Self::new(name, std::slice::from_ref(row));
        set.bound.is_single = true;
        set
    }

    /// Adds a value that the statement writes to a table's column as it is. It must have that column's type.
    pub fn stored<C: Column, T>(self, _column: C, value: impl Fn(&'a R) -> T) -> Self
    where
        T: BindType<Sql = C::SqlType> + Param + Send + 'a,
        Vec<T>: Param,
    {
        self.add(C::NAME, true, value)
    }

    /// Adds a value that the statement refers to by `name`.
    pub fn input<T: Param + Send + 'a>(self, name: &'static str, value: impl Fn(&'a R) -> T) -> Self
    where
        Vec<T>: Param,
    {
        self.add(name, false, value)
    }

    fn add<T: Param + Send + 'a>(mut self, name: &'static str, is_stored: bool, value: impl Fn(&'a R) -> T) -> Self
    where
        Vec<T>: Param,
    {
        let values: Box<dyn Param + Send> = match self.rows {
            [only] if self.bound.is_single => Box::new(value(only)),
            rows => Box::new(column(rows, value)),
        };
        self.bound.columns.push(BoundColumn { name, is_stored, values });
        self
    }

    pub fn bind(self) -> BoundRows<'a> {
        self.bound
    }
}

impl BoundRows<'_> {
    fn subquery(&self, first_param: usize) -> String {
        let values = self.columns.iter().zip(first_param..).map(|(BoundColumn { name, .. }, number)| {
            if self.is_single { format!("${number} AS {name}") } else { format!("unnest(${number}) AS {name}") }
        });
        format!("(SELECT {})", Vec::from_iter(values).join(", "))
    }

    fn stored_columns(&self, prefix: &str) -> String {
        let stored = self.columns.iter().filter(|column| column.is_stored);
        Vec::from_iter(stored.map(|column| format!("{prefix}{}", column.name))).join(", ")
    }
}

/// Returns the parameters of the statement that [`expand`] makes for the same sets.
pub fn params<'a>(sets: &'a [BoundRows<'_>]) -> Vec<&'a dyn Param> {
    let mut params: Vec<&dyn Param> = Vec::with_capacity(sets.iter().map(|set| set.columns.len()).sum());
    for column in sets.iter().flat_map(|set| &set.columns) {
        params.push(&*column.values);
    }
    params
}

/// Fills in a statement's placeholders. One that names no set stays, and PostgreSQL then refuses the statement.
pub fn expand(template: &str, sets: &[BoundRows<'_>]) -> String {
    let mut sql = template.to_owned();
    let mut first_param = 1;
    for set in sets {
        sql = sql.replace(&format!("{{rows {}}}", set.name), &set.subquery(first_param));
        sql = sql.replace(&format!("{{columns {}}}", set.name), &set.stored_columns(""));
        while let Some((before, rest)) = sql.split_once(&format!("{{columns {} of ", set.name))
            && let Some((alias, after)) = rest.split_once('}')
        {
            sql = format!("{before}{}{after}", set.stored_columns(&format!("{alias}.")));
        }
        first_param += set.columns.len();
    }
    sql
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::schema::attempts;

    #[test]
    fn each_column_is_named_beside_its_own_parameter() {
        let sets = [
            RowSet::new("many", &[1, 2])
                .stored(attempts::duration_ms, |row| *row)
                .input("twice", |row| 2 * row)
                .stored(attempts::status, |row| Some(*row))
                .bind(),
            RowSet::single("one", &3_i64).stored(attempts::write, |row| *row).bind(),
        ];
        let expanded = |template| expand(template, &sets);
        assert_eq!(
            expanded("{rows many}"),
            "(SELECT unnest($1) AS duration_ms, unnest($2) AS twice, unnest($3) AS status)"
        );
        assert_eq!(expanded("{rows one}"), "(SELECT $4 AS write)");
        assert_eq!(
            expanded("({columns many}) = ({columns many of m})"),
            "(duration_ms, status) = (m.duration_ms, m.status)"
        );
        assert_eq!(expanded("{columns one of a}, {columns one of b}, {rows other}"), "a.write, b.write, {rows other}");
        assert_eq!(params(&sets).len(), 4);
    }
}
