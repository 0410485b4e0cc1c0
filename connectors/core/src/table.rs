//! What farjoin knows of a remote table.

use std::sync::Arc;

use arrow::datatypes::DataType;

use crate::query::Form;

/// A table in a source's catalog, spelled as the source spells it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TableEntry {
    pub schema: Option<String>,
    pub name: String,
}

impl TableEntry {
    /// Whether it is one of the tables in which a database tells of its users, settings and statements.
    pub fn is_internal(&self) -> bool {
        const SCHEMAS: [&str; 10] = [
            "information_schema",
            "mysql",
            "performance_schema",
            "pg_catalog",
            "sys",
            "syscat",
            "sysibm",
            "sysibmadm",
            "system",
            "account_usage",
        ];
        let is_listed = |schema: &String| SCHEMAS.iter().any(|known| known.eq_ignore_ascii_case(schema));
        self.schema.as_ref().is_some_and(is_listed) || self.name.starts_with("pg_stat_")
    }
}

#[derive(Debug, Clone)]
pub struct Table {
    pub entry: TableEntry,
    pub columns: Vec<Column>,
    /// The row count on record, however stale.
    pub rows: Option<f64>,
    /// Present when the table can be read in ranges of pages.
    pub pages: Option<Pages>,
    /// Whether this role may lock the table ahead of reading it.
    pub lockable: bool,
    /// The columns of a key that is never NULL, by position.
    pub primary_key: Vec<usize>,
    /// Differs whenever the columns would be described differently.
    pub shape: String,
}

/// The size of a table that may consist of several leaf partitions.
#[derive(Debug, Clone, Copy)]
pub struct Pages {
    pub total: u64,
    pub largest_leaf: u64,
}

impl Table {
    pub fn new(entry: TableEntry, columns: Vec<Column>) -> Self {
        Self { entry, columns, rows: None, pages: None, lockable: false, primary_key: Vec::new(), shape: String::new() }
    }
}

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    /// The type as the source names it.
    pub remote_type: String,
    pub data_type: DataType,
    /// How the column is written in a select list.
    pub read: Form,
    pub compares: Compares,
    pub nullable: bool,
    /// Whether an index leads with this column.
    pub indexed: bool,
    /// The most characters or bytes that a value can have, where the type says.
    pub length: Option<usize>,
    /// Whether its values are padded with blanks until they are read.
    pub padded: bool,
    /// Two columns of one family, such as a type and a collation, can be compared as they are.
    pub family: Option<String>,
}

impl Column {
    /// An unnamed column that is read as it is.
    pub fn new(data_type: DataType, compares: Compares) -> Self {
        let (name, remote_type) = Default::default();
        Self {
            name,
            remote_type,
            data_type,
            read: Form::SAME,
            compares,
            nullable: true,
            indexed: false,
            length: None,
            padded: false,
            family: None,
        }
    }

    pub fn read_as(self, read: Form) -> Self {
        Self { read, ..self }
    }

    pub fn named(self, name: &str, remote_type: &str) -> Self {
        Self { name: name.to_owned(), remote_type: remote_type.to_owned(), ..self }
    }
}

/// How the source compares a column's values, set against how farjoin compares them.
#[derive(Debug, Clone, PartialEq)]
pub struct Compares {
    /// A form of the column that equals, sorts, groups and is NULL exactly as it does here.
    pub exact: Option<Form>,
    /// How to find constants in the column so that an index can serve.
    pub lookup: Option<Lookup>,
    /// The constants that may be sent.
    pub domain: Domain,
}

impl Compares {
    pub const IDENTICALLY: Self = Self { exact: Some(Form::SAME), lookup: Some(Lookup::EXACT), domain: Domain::Any };
    pub const LOCALLY_ONLY: Self = Self { exact: None, lookup: None, domain: Domain::Any };

    pub const fn new(exact: Option<Form>, lookup: Option<Lookup>) -> Self {
        Self { exact, lookup, domain: Domain::Any }
    }

    pub fn within(self, domain: Domain) -> Self {
        Self { domain, ..self }
    }
}

/// An equality `column = constant`, each side in its form.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lookup {
    pub column: Form,
    pub constant: Form,
    pub precision: Precision,
    /// Whether `<` and `>` in these forms also keep every row that they keep here.
    pub ranges: bool,
}

impl Lookup {
    pub const EXACT: Self =
        Self { column: Form::SAME, constant: Form::SAME, precision: Precision::Exact, ranges: false };
    pub const LOOSE: Self = Self { precision: Precision::Superset, ..Self::EXACT };

    /// A loose equality in which both sides take the same form.
    pub const fn through(form: Form) -> Self {
        Self { column: form, constant: form, ..Self::LOOSE }
    }
}

/// Which rows a condition keeps at the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    /// Those that it keeps here.
    Exact,
    /// Those and maybe more, so it is checked again here.
    Superset,
}

/// The values of a column.
#[derive(Debug, Clone, PartialEq)]
pub enum Domain {
    Any,
    /// Any, but only ASCII survives the trip to the source. Even so, `?` stands for what could not be read, and
    /// Japanese encodings have other bytes for `\` and `~`.
    Ascii,
    /// Any number, but the source may round a constant of over 18 digits.
    ShortNumbers,
    /// None ends in a blank.
    Unpadded,
    /// Lower-case, hyphenated uuids.
    Uuid,
    Labels(Arc<[String]>),
}

impl Domain {
    /// The constants that may be sent as the end of a range, which need be no value of the column.
    pub fn of_bounds(&self) -> Self {
        match self {
            Self::Ascii | Self::ShortNumbers => self.clone(),
            Self::Any | Self::Unpadded | Self::Uuid | Self::Labels(_) => Self::Any,
        }
    }
}
