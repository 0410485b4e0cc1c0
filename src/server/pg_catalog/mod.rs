//! `pg_catalog` and `information_schema`, for clients that list and describe tables.
//!
//! Their queries nest correlated subqueries and are lax about types, so a SQLite database in memory
//! answers them. Each gets a new one, which it can only read, and in which there is nothing secret.

mod attributes;
mod functions;
mod listing;
mod translate;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use datafusion::scalar::ScalarValue;
use farjoin_postgres::types::{self, Type};
use itertools::Itertools;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::limits::Limit;
use rusqlite::types::Value;
use rusqlite::{Connection, params, params_from_iter};
use sqlparser::ast;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::values::size_of;
use crate::batches::blocking;
use crate::catalog::{DEFAULT_SCHEMA, Key};
use crate::semantics::cast::convert;
use crate::session::access::ADMIN;
use crate::statement::limits;
use crate::statement::walk::{Walker, walk};
use crate::{Error, Lexeme, Reason, Result, Rows, Script, Session};
use attributes::Lookup;
use listing::Listing;
use translate::{Translator, UNNAMED};

/// Functions that ask about the connection. A query of no table that calls one is answered here.
const OF_CONNECTION: [&str; 9] = [
    "version",
    "current_schema",
    "current_schemas",
    "current_database",
    "current_catalog",
    "current_user",
    "session_user",
    "current_setting",
    "to_regclass",
];
const SCHEMAS: [&str; 2] = ["pg_catalog", "information_schema"];
const MAX_TIME: Duration = Duration::from_secs(60);
const MAX_VALUE_BYTES: i32 = 1 << 20;
const MAX_RESULT_BYTES: usize = 256 << 20;

pub(super) struct Query {
    sql: String,
    types: HashMap<String, DataType>,
}

/// Drops `pg_catalog.`, `information_schema.` and the `OPERATOR(…)` around a sign, and notes the names that had a schema.
fn unqualified(tokens: Vec<TokenWithSpan>, qualified: &mut HashSet<String>) -> Vec<Token> {
    let mut kept: Vec<Token> = Vec::new();
    for mut token in tokens.into_iter().map(|token| token.token).filter(|token| !matches!(token, Token::Whitespace(_)))
    {
        if let Token::Word(word) = &mut token
            && word.quote_style.is_none()
        {
            word.value.make_ascii_lowercase();
        }
        match (&kept[..], &token) {
            ([.., Token::Word(schema), Token::Period], _) if SCHEMAS.contains(&&*schema.value) => {
                qualified.extend(if let Token::Word(word) = &token { Some(word.value.clone()) } else { None });
                kept.truncate(kept.len() - 2);
            }
            ([.., Token::Word(word), Token::LParen, sign], Token::RParen) if word.value == "operator" => {
                token = sign.clone();
                kept.truncate(kept.len() - 3);
            }
            _ => {}
        }
        kept.push(token);
    }
    kept
}

/// The names that a query reads from, but for those that it defines itself.
#[derive(Default)]
struct Tables {
    read: HashSet<String>,
    defined: HashSet<String>,
    /// Whether it calls a function that only the catalog has.
    asks: bool,
}

/// Whether a name suggests a query of the catalog.
fn is_hint(name: String) -> bool {
    name.starts_with("pg_") || SCHEMAS.contains(&&*name) || OF_CONNECTION.contains(&&*name)
}

impl Walker for Tables {
    fn enter_query(&mut self, query: &mut ast::Query) -> Result<()> {
        self.defined
            .extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|table| table.alias.name.value.clone()));
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        self.asks |= match expr {
            ast::Expr::Function(call) => {
                functions::form(&call.name.to_string()).is_some() && is_hint(call.name.to_string())
            }
            other => matches!(other, ast::Expr::Identifier(name) if name.value == "current_schema"),
        };
        Ok(())
    }

    fn enter_table(&mut self, factor: &mut ast::TableFactor) -> Result<()> {
        if let ast::TableFactor::Table { name, args, .. } = factor {
            let name = name.0.iter().filter_map(|part| Some(&part.as_ident()?.value)).join(".");
            self.read.extend(
                Some(name).filter(|name| !self.defined.contains(name) && (args.is_none() || name != "generate_series")),
            );
        }
        Ok(())
    }
}

fn failure(error: rusqlite::Error) -> Error {
    let message = if let rusqlite::Error::SqlInputError { msg, .. } = error { msg } else { error.to_string() };
    Error::of(Reason::Unsupported, format!("this query of the catalog cannot be answered: {message}"))
}

impl Query {
    /// There is none unless the statement is a query of nothing but the catalog.
    pub fn of(sql: &str, session: &Session) -> Result<Option<Self>> {
        let names = Script::lexemes(sql).filter(|(kind, _)| matches!(kind, Lexeme::Word | Lexeme::QuotedName));
        if sql.len() > limits::MAX_BYTES
            || !names.map(|(_, name)| name.trim_matches('"').to_ascii_lowercase()).any(is_hint)
        {
            return Ok(None);
        }
        let Ok(tokens) = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location() else { return Ok(None) };
        limits::check(&tokens)?;
        let (mut qualified, mut tables, catalog) = (HashSet::new(), Tables::default(), session.catalog()?);
        let mut parser = Parser::new(&PostgreSqlDialect {}).with_tokens(unqualified(tokens, &mut qualified));
        let Some(mut query) = parser.parse_query().ok().filter(|_| parser.peek_token_ref().token == Token::EOF) else {
            return Ok(None);
        };
        walk(&mut query, &mut tables)?;
        let is_local =
            |name: &str| [DEFAULT_SCHEMA, "temp"].iter().any(|schema| catalog.get(&Key::new(schema, name)).is_some());
        let is_catalog = |name: &String| {
            qualified.contains(name) || (name.starts_with("pg_") && !name.contains('.') && !is_local(name))
        };
        if !tables.read.iter().all(is_catalog) {
            return Ok(None);
        }
        if tables.read.is_empty() && qualified.is_empty() && !tables.asks {
            return Ok(None);
        }
        let mut translator = Translator::default();
        Ok(Some(Self { sql: translator.translate(&mut query)?, types: translator.types }))
    }

    /// Returns the rows, and notes on what is missing from them.
    pub async fn run(
        self: &Arc<Self>,
        session: &Arc<Session>,
        settings: Vec<(&'static str, String, bool)>,
        values: &[ScalarValue],
    ) -> Result<(Rows, Vec<String>)> {
        let ((_wanting, wanted), (listing, described, notes)) = (tokio::sync::watch::channel(()), Default::default());
        let lookup = Arc::new(Lookup {
            session: Arc::clone(session),
            runtime: tokio::runtime::Handle::current(),
            wanted,
            listing,
            described,
            notes,
        });
        let (query, values) = (Arc::clone(self), values.iter().map(bound).collect_vec());
        blocking(move || {
            let users = lookup.session.catalog()?.users().map(str::to_owned).collect_vec();
            let rows = query.answer(open(&lookup, &settings, &users).map_err(failure)?, &lookup, values)?;
            Ok((Rows::of(rows), std::mem::take(&mut *lookup.notes.lock())))
        })
        .await
    }

    fn answer(&self, mut connection: Connection, lookup: &Lookup, mut values: Vec<Value>) -> Result<RecordBatch> {
        let (lists, deadline, wanted) =
            (Arc::new(AtomicBool::new(false)), Instant::now() + MAX_TIME, lookup.wanted.clone());
        let noted = Arc::clone(&lists);
        let note = move |context: AuthContext| {
            let is_listed = matches!(
                context.action,
                AuthAction::Read { table_name: "pg_class" | "pg_namespace" | "pg_attribute", .. }
            );
            noted.fetch_or(is_listed, Ordering::Relaxed);
            Authorization::Allow
        };
        connection.authorizer(Some(note)).map_err(failure)?;
        connection.prepare(&self.sql).map_err(failure)?;
        if lists.load(Ordering::Relaxed) {
            let (listing, notes) = lookup.wait(Listing::read(&lookup.session))?;
            lookup.notes.lock().extend(notes);
            add_listing(&connection, lookup.listing.get_or_init(|| listing)).map_err(failure)?;
        }
        let only_reads = |context: AuthContext| match context.action {
            AuthAction::Select | AuthAction::Read { .. } | AuthAction::Function { .. } | AuthAction::Recursive => {
                Authorization::Allow
            }
            _ => Authorization::Deny,
        };
        connection.authorizer(Some(only_reads)).map_err(failure)?;
        connection
            .progress_handler(10_000, Some(move || wanted.has_changed().is_err() || Instant::now() > deadline))
            .map_err(failure)?;
        let mut statement = connection.prepare(&self.sql).map_err(failure)?;
        let fields = statement.columns().map(|column| self.field(column.name(), column.decl_type())).collect_vec();
        values.resize(statement.parameter_count(), Value::Null);
        let (mut rows, mut columns, mut bytes) =
            (statement.query(params_from_iter(values)).map_err(failure)?, vec![Vec::new(); fields.len()], 0);
        while let Some(row) = rows.next().map_err(failure)? {
            for (n, column) in columns.iter_mut().enumerate() {
                let text = printed(row.get(n).map_err(failure)?);
                bytes += std::mem::size_of::<String>() + text.as_ref().map_or(0, String::len);
                column.push(text);
            }
            if bytes > MAX_RESULT_BYTES {
                return Err(Error::of(
                    Reason::Limit,
                    format!("a query of the catalog returns at most {} MB", MAX_RESULT_BYTES >> 20),
                ));
            }
        }
        let typed = |((name, data_type), texts)| {
            convert(&(Arc::new(StringArray::from(texts)) as ArrayRef), &data_type).map(|values| (name, values, true))
        };
        let columns: Vec<(String, _, _)> =
            fields.into_iter().zip::<Vec<Vec<Option<String>>>>(columns).map(typed).try_collect()?;
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }

    fn field(&self, name: &str, declared: Option<&str>) -> (String, DataType) {
        let data_type = match declared {
            Some("INTEGER") => DataType::Int64,
            Some("INT") => DataType::Int32,
            Some("SMALLINT") => DataType::Int16,
            Some("BOOLEAN") => DataType::Boolean,
            Some("REAL") => DataType::Float32,
            Some(_) => DataType::Utf8,
            None => self.types.get(name).cloned().unwrap_or(DataType::Utf8),
        };
        (if name.starts_with(UNNAMED) { UNNAMED } else { name }.to_owned(), data_type)
    }
}

fn bound(value: &ScalarValue) -> Value {
    match value {
        _ if value.is_null() => Value::Null,
        ScalarValue::Boolean(flag) => (*flag).into(),
        ScalarValue::List(_) => format!("{{{}}}", value.to_string().trim_matches(['[', ']']).replace(", ", ",")).into(),
        _ if value.data_type().is_integer() => value.to_string().parse::<i64>().ok().into(),
        _ => value.to_string().into(),
    }
}

fn printed(value: Value) -> Option<String> {
    match value {
        Value::Null | Value::Blob(_) => None,
        Value::Integer(number) => Some(number.to_string()),
        Value::Real(number) => Some(number.to_string()),
        Value::Text(text) => Some(text),
    }
}

fn open(lookup: &Arc<Lookup>, settings: &[(&str, String, bool)], users: &[String]) -> rusqlite::Result<Connection> {
    let connection = Connection::open_in_memory()?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)?;
    functions::install(&connection)?;
    attributes::install(&connection, Arc::clone(lookup))?;
    let empty = functions::EMPTY.iter().map(|(name, columns)| format!("CREATE TABLE {name} ({columns});")).join("");
    connection
        .execute_batch(&format!("PRAGMA case_sensitive_like = on; BEGIN; {} {empty}", include_str!("schema.sql")))?;
    for (name, value, _) in settings {
        connection.execute("INSERT INTO pg_settings VALUES (?, ?)", params![name, value])?;
    }
    connection
        .execute("INSERT INTO pg_database (datname) SELECT setting FROM pg_settings WHERE name = 'database'", [])?;
    for (oid, name) in (10_u32..).zip([ADMIN].into_iter().chain(users.iter().map(String::as_str))) {
        connection.execute(
            "INSERT INTO pg_roles (oid, rolname, rolsuper) VALUES (?, ?, ?)",
            params![oid, name, name == ADMIN],
        )?;
    }
    let pairs = types::scalars().map(|(scalar, array, _)| (scalar, array));
    let others = [(Type::JSON, Type::JSON_ARRAY), (Type::VARCHAR, Type::VARCHAR_ARRAY), (Type::UUID, Type::UUID_ARRAY)];
    let mut insert = connection.prepare("INSERT INTO pg_type (oid, typname, typlen, typelem, typarray, typcategory, typinput, _spelled) VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
    for (scalar, array) in pairs.into_iter().chain(others) {
        let (spelled, category) = spelling(scalar.name());
        insert.execute(params![
            scalar.oid(),
            scalar.name(),
            size_of(&scalar),
            0,
            array.oid(),
            category,
            format!("{scalar}in"),
            spelled
        ])?;
        insert.execute(params![
            array.oid(),
            array.name(),
            -1,
            scalar.oid(),
            0,
            "A",
            "array_in",
            format!("{spelled}[]")
        ])?;
    }
    drop(insert);
    Ok(connection)
}

/// A type as `format_type` has it, and its category.
fn spelling(name: &str) -> (&str, &str) {
    match name {
        "bool" => ("boolean", "B"),
        "int2" => ("smallint", "N"),
        "int4" => ("integer", "N"),
        "int8" => ("bigint", "N"),
        "float4" => ("real", "N"),
        "float8" => ("double precision", "N"),
        "numeric" => (name, "N"),
        "text" => (name, "S"),
        "varchar" => ("character varying", "S"),
        "date" => (name, "D"),
        "time" => ("time without time zone", "D"),
        "timestamp" => ("timestamp without time zone", "D"),
        "timestamptz" => ("timestamp with time zone", "D"),
        "interval" => (name, "T"),
        _ => (name, "U"),
    }
}

fn add_listing(connection: &Connection, listing: &Listing) -> rusqlite::Result<()> {
    for (oid, name) in &listing.schemas {
        connection.execute("INSERT INTO pg_namespace (oid, nspname) VALUES (?, ?)", params![oid, name])?;
    }
    let schemas: HashMap<_, _> = listing.schemas.iter().map(|(oid, name)| (name, oid)).collect();
    let mut insert = connection.prepare(
        "INSERT INTO pg_class (oid, relname, relnamespace, relkind, relpersistence, reltuples, _bytes, _definition, _is_visible) \
         VALUES (?, ?, ?, ?, ?, coalesce(?, -1), ?, ?, ?)",
    )?;
    for (oid, it) in &listing.relations {
        let ([rows, bytes], persistence) =
            ([it.rows, it.bytes].map(|count| i64::try_from(count?).ok()), if it.is_temp() { "t" } else { "p" });
        insert.execute(params![
            oid,
            it.name,
            schemas.get(&it.schema),
            it.kind,
            persistence,
            rows,
            bytes,
            it.definition,
            it.is_visible()
        ])?;
    }
    Ok(())
}
