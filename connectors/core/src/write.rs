//! Changes to a source's tables, each made whole or not at all.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Fields, UInt64Type};
use itertools::Itertools;

use crate::dialect::{Definitions, Dialect, Escapes};
use crate::values::{TIMESTAMP, storable};
use crate::{Batches, Column, Error, Link, Name, Purpose, Result, TableEntry, TableName, ValueText};

/// Where rows go. Their columns have the types of these.
#[derive(Debug, Clone)]
pub struct Load {
    pub table: TableEntry,
    pub columns: Vec<Column>,
}

impl Load {
    /// `"table" ("a", "b")`.
    pub fn target(&self, dialect: &Dialect) -> String {
        let columns = self.columns.iter().map(|column| dialect.quote(&column.name));
        format!("{} ({})", dialect.table_name(&self.table), columns.format(", "))
    }

    /// The statement that takes one row as parameters.
    pub fn insert(&self, dialect: &Dialect) -> String {
        format!("INSERT INTO {} VALUES ({})", self.target(dialect), vec!["?"; self.columns.len()].join(", "))
    }
}

/// A column in one of the few forms that every driver takes as a parameter.
pub enum Parameters {
    Integers(Int64Array),
    Floats(Float64Array),
    Text(StringArray),
    Bytes(BinaryArray),
}

impl Parameters {
    /// Fails on a value that the source would store as another.
    pub fn new(values: &ArrayRef, column: &Column, dialect: &Dialect) -> Result<Self> {
        let refuse = |problem: &str| Err(Error::value(&column.name, format!("holds {problem} {}", dialect.name)));
        let is_postgres = dialect.literals.escapes == Escapes::Postgres;
        let printed = match values.data_type() {
            DataType::Binary => return Ok(Self::Bytes(values.as_binary().clone())),
            // A `bit` column would take the digits of a number for its bytes.
            DataType::UInt64 if column.remote_type.starts_with("bit") => {
                let numbers = values.as_primitive::<UInt64Type>().iter();
                return Ok(Self::Bytes(numbers.map(|number| number.map(u64::to_be_bytes)).collect()));
            }
            // PostgreSQL takes no number for a boolean.
            DataType::Boolean if is_postgres => print(values)?,
            other if other.is_signed_integer() || *other == DataType::Boolean => {
                return Ok(Self::Integers(cast(values, &DataType::Int64)?.as_primitive().clone()));
            }
            other if other.is_floating() && !dialect.literals.infinities => {
                let floats: Float64Array = cast(values, &DataType::Float64)?.as_primitive().clone();
                return match floats.iter().flatten().all(f64::is_finite) {
                    true => Ok(Self::Floats(floats)),
                    false => refuse("NaN or infinity, which cannot be written to"),
                };
            }
            // The session's zone is UTC.
            DataType::Timestamp(_, Some(_)) => print(&cast(&cast(values, &DataType::Int64)?, &TIMESTAMP)?)?,
            DataType::Utf8 => values.as_string().clone(),
            _ => print(values)?,
        };
        let any = |test: &dyn Fn(&str) -> bool| printed.iter().flatten().any(test);
        let too_long = |number: &str| {
            let digits = number.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count();
            dialect.writing.decimal_digits.is_some_and(|most| digits > most) && number.parse::<i64>().is_err()
        };
        if dialect.empty_is_null && any(&str::is_empty) {
            refuse("empty text, which would become NULL in")
        } else if is_postgres && any(&|text| text.contains('\0')) {
            refuse("text with a zero byte, which cannot be written to")
        } else if (dialect.writing.makes_numbers)(column) && any(&is_respelled_number) {
            refuse("text that would become a number in")
        } else if values.data_type().is_decimal() && any(&too_long) {
            refuse("a number that must be rounded or cast to text, as it has more digits than a decimal in")
        } else {
            Ok(Self::Text(printed))
        }
    }
}

fn is_respelled_number(text: &str) -> bool {
    let is_number = text.contains(|c: char| c.is_ascii_digit()) && text.trim().parse::<f64>().is_ok();
    is_number && !text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
}

fn print(values: &ArrayRef) -> Result<StringArray> {
    Ok(ValueText::new(values)?.all()?)
}

/// One change to a source. Dropping it before [`commit`](Self::commit) leaves the source as it was.
pub struct Writer {
    link: Link,
    in_transaction: bool,
    /// A table that is filled under a passing name, the name that it then takes, and the table that has that now.
    staged: Option<(TableEntry, TableEntry, Option<TableEntry>)>,
}

impl Writer {
    pub fn new(link: Link) -> Self {
        Self { link, in_transaction: false, staged: None }
    }

    /// For reading the catalog.
    pub fn link(&mut self) -> &mut Link {
        &mut self.link
    }

    async fn run(&mut self, sql: String) -> Result<()> {
        self.link.query(Purpose::Write, sql).await.map(drop)
    }

    async fn begin(&mut self) -> Result<()> {
        let writing = &self.link.dialect().writing;
        if !std::mem::replace(&mut self.in_transaction, true) {
            if writing.holds_commits {
                self.link.hold_commits().await?;
            }
            writing.afterwards.iter().chain(&["ROLLBACK"]).for_each(|sql| self.link.defer(*sql));
            if !writing.begin.is_empty() {
                self.link.run(Purpose::Write, writing.begin.iter().map(|sql| (*sql).to_owned()).collect()).await?;
            }
        }
        Ok(())
    }

    fn drop_statement(&self, table: &TableEntry) -> String {
        format!("DROP TABLE {}", self.link.dialect().table_name(table))
    }

    pub async fn drop_table(&mut self, table: &TableEntry) -> Result<()> {
        if self.link.dialect().writing.definitions == Definitions::Transactional {
            self.begin().await?;
        }
        self.run(self.drop_statement(table)).await
    }

    /// Makes an empty table, in place of `replaced`, and says how to fill it.
    pub async fn create_table(
        &mut self,
        name: &TableName,
        fields: &Fields,
        replaced: Option<TableEntry>,
    ) -> Result<Load> {
        let dialect = self.link.dialect();
        let spell = |name: &Name| if name.quoted { name.text.clone() } else { (dialect.writing.spell)(&name.text) };
        let mut table = replaced
            .clone()
            .unwrap_or_else(|| TableEntry { schema: name.schema.as_ref().map(spell), name: spell(&name.table) });
        let column = |field: &Arc<arrow::datatypes::Field>| {
            let lacking = || format!("has a type that {} lacks, {}; cast it to text", dialect.name, field.data_type());
            let declared = (dialect.writing.column_type)(&storable(field.data_type()))
                .ok_or_else(|| Error::value(field.name(), lacking()))?;
            let constraint = if field.is_nullable() { "" } else { " NOT NULL" };
            Ok::<_, Error>(format!("{} {declared}{constraint}", dialect.quote(field.name())))
        };
        if dialect.writing.definitions == Definitions::Unknown {
            return Err(Error::refused("its column types are not known; create the table there, and INSERT into it"));
        }
        let columns: Vec<String> = fields.iter().map(column).try_collect()?;
        if dialect.writing.definitions == Definitions::Transactional {
            self.begin().await?;
            if let Some(replaced) = &replaced {
                self.drop_table(replaced).await?;
            }
        } else {
            let passing = TableEntry { name: format!("farjoin_{:016x}", fastrand::u64(..)), ..table.clone() };
            self.link.ensure(self.drop_statement(&passing));
            self.staged = Some((passing.clone(), std::mem::replace(&mut table, passing), replaced));
        }
        self.run(format!("CREATE TABLE {} ({})", dialect.table_name(&table), columns.join(", "))).await?;
        let exactly = |text: &String| Name { text: text.clone(), quoted: true };
        let name = TableName { schema: table.schema.as_ref().map(exactly), table: exactly(&table.name) };
        let made = dialect.catalog.find(&mut self.link, &name).await?.pop();
        let made = made.ok_or_else(|| Error::refused("it gave the new table another name; choose a shorter one"))?;
        Ok(Load { table: made.entry, columns: made.columns })
    }

    /// Returns the number of rows.
    pub async fn load(&mut self, load: &Load, batches: Batches<'_>) -> Result<usize> {
        self.begin().await?;
        self.link.load(load, batches).await
    }

    pub async fn commit(mut self) -> Result<()> {
        if self.in_transaction {
            self.run("COMMIT".to_owned()).await.map_err(|error| match error {
                Error::Unreachable { .. } if self.staged.is_none() => {
                    Error::refused(format!("{error}; that was at the commit, so see whether the change was made"))
                }
                other => other,
            })?;
            self.link.forget_deferred();
        }
        let Some((passing, table, replaced)) = self.staged.take() else { return Ok(()) };
        let dialect = self.link.dialect();
        let Definitions::Renamed(form) = dialect.writing.definitions else { return Ok(()) };
        let rename = |from: &TableEntry, to: &TableEntry| {
            form.fill(&[&dialect.table_name(from), &dialect.table_name(to), &dialect.quote(&to.name)])
        };
        let retired = TableEntry { name: format!("{}_old", passing.name), ..passing.clone() };
        if replaced.is_some() {
            // This fails, as it should, once the new table has the name.
            self.link.ensure(rename(&retired, &table));
            self.run(rename(&table, &retired)).await?;
        }
        self.run(rename(&passing, &table)).await?;
        self.link.forget_ensured();
        if replaced.is_some() { self.run(self.drop_statement(&retired)).await } else { Ok(()) }
    }
}
