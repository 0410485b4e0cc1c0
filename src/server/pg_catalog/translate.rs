//! Rewrites a query of PostgreSQL's catalogs for SQLite.
//!
//! The tree is rewritten from its leaves up. A part that is done becomes a name without quotes, which prints as it is.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use farjoin_connector::quoted;
use itertools::Itertools;
use sqlparser::ast::{
    self, BinaryOperator as Operator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, Ident,
    JoinOperator, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, Value,
};

use super::functions::{EMPTY, SAME, form};
use crate::statement::walk::{Walker, own_expressions, walk};
use crate::{Error, Reason, Result};

/// Forms repeat their arguments, so nested ones grow quickly.
const MAX_BYTES: usize = 1 << 20;
pub(super) const UNNAMED: &str = "?column?";

#[derive(Default)]
pub(super) struct Translator {
    /// The types of computed columns, by their names. SQLite knows only those of stored ones.
    pub types: HashMap<String, DataType>,
    unnamed: usize,
}

impl Translator {
    pub fn translate(&mut self, query: &mut Query) -> Result<String> {
        walk(query, self).map(|()| query.to_string())
    }
}

fn done(sql: String) -> Expr {
    Expr::Identifier(Ident::new(sql))
}

fn table_name(factor: &TableFactor) -> Option<String> {
    if let TableFactor::Table { name, .. } = factor { Some(name.0.last()?.as_ident()?.value.clone()) } else { None }
}

fn is_aggregate(name: &str) -> bool {
    ["count", "sum", "min", "max", "string_agg", "array_agg", "bool_and", "bool_or"].contains(&name)
}

fn factor_is_empty(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::Derived { subquery, .. } => subquery.body.as_select().is_some_and(is_empty),
        TableFactor::NestedJoin { table_with_joins, .. } => join_is_empty(table_with_joins),
        _ => table_name(factor).is_some_and(|name| EMPTY.iter().any(|(empty, _)| *empty == name)),
    }
}

fn join_is_empty(from: &TableWithJoins) -> bool {
    from.joins.iter().fold(factor_is_empty(&from.relation), |so_far, join| match join.join_operator {
        JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_) => {
            so_far || factor_is_empty(&join.relation)
        }
        JoinOperator::Left(_) | JoinOperator::LeftOuter(_) => so_far,
        _ => false,
    })
}

/// Whether it can return no row, as it needs one from a catalog that has none. Whatever else is in it need not be understood.
fn is_empty(select: &Select) -> bool {
    let has_totals = || {
        let mut found = false;
        own_expressions(&mut select.projection.clone(), &mut |expr| {
            found |=
                matches!(expr, Expr::Function(call) if is_aggregate(&call.name.to_string()) && call.over.is_none());
        });
        found
    };
    let is_grouped = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    select.from.iter().any(join_is_empty) && (is_grouped || !has_totals())
}

fn type_of(expr: &Expr) -> Option<DataType> {
    Some(match expr {
        Expr::Nested(inner) => return type_of(inner),
        Expr::Value(value) if matches!(value.value, Value::Boolean(_)) => DataType::Boolean,
        Expr::Value(value) if matches!(&value.value, Value::Number(digits, _) if digits.parse::<i32>().is_ok()) => {
            DataType::Int32
        }
        Expr::Case { conditions, else_result, .. } => {
            return conditions.iter().map(|case| &case.result).chain(else_result.as_deref()).find_map(type_of);
        }
        Expr::Cast { data_type, .. } => cast(data_type).1,
        Expr::Function(call) => {
            let name = call.name.to_string();
            return form(&name)
                .map(|(_, returns)| returns)
                .or_else(|| SAME.iter().find(|(known, _)| *known == name)?.1.clone());
        }
        Expr::BinaryOp { op: Operator::StringConcat, .. } => DataType::Utf8,
        Expr::BinaryOp {
            op: Operator::Plus | Operator::Minus | Operator::Multiply | Operator::Divide | Operator::BitwiseAnd,
            ..
        } => DataType::Int64,
        Expr::BinaryOp { .. }
        | Expr::UnaryOp { op: ast::UnaryOperator::Not, .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_) => DataType::Boolean,
        Expr::InList { .. }
        | Expr::InSubquery { .. }
        | Expr::Exists { .. }
        | Expr::Like { .. }
        | Expr::AnyOp { .. } => DataType::Boolean,
        _ => return None,
    })
}

/// The name that PostgreSQL gives a column.
fn heading(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.clone()),
        Expr::Function(call) => Some(call.name.to_string()),
        Expr::Cast { expr, .. } | Expr::Nested(expr) => heading(expr),
        _ => None,
    }
}

/// A name becomes its oid, and an oid its name.
fn cast(to: &ast::DataType) -> (&'static str, DataType) {
    match to.to_string().to_lowercase().split('(').next().unwrap_or_default() {
        "oid" | "int8" | "bigint" => ("CAST({0} AS INTEGER)", DataType::Int64),
        "int" | "int4" | "integer" => ("CAST({0} AS INTEGER)", DataType::Int32),
        "int2" | "smallint" => ("CAST({0} AS INTEGER)", DataType::Int16),
        "bool" | "boolean" => ("({0} IN (1, 't', 'true'))", DataType::Boolean),
        "regclass" => (
            "(SELECT iif(_oid = {0}, iif(_is_visible, _name, _schema || '.' || _name), _oid) FROM _relation WHERE _oid = {0} \
             OR lower(replace({0}, '\"', '')) IN (lower(_schema || '.' || _name), iif(_is_visible, lower(_name), NULL)))",
            DataType::Utf8,
        ),
        "regtype" => (
            "(SELECT iif(_oid = {0}, _spelled, _oid) FROM _type WHERE _oid = {0} OR {0} IN (_name, _spelled))",
            DataType::Utf8,
        ),
        "regproc" => ("replace({0}, 'pg_catalog.', '')", DataType::Utf8),
        _ => ("CAST({0} AS TEXT)", DataType::Utf8),
    }
}

fn fill(form: &str, arguments: &[String]) -> String {
    let mut pieces = form.split('{');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |sql, piece| {
        match piece.split_once('}').and_then(|(number, rest)| Some((number.parse::<usize>().ok()?, rest))) {
            Some((number, rest)) => format!("{sql}{}{rest}", arguments.get(number).map_or("NULL", String::as_str)),
            None => format!("{sql}{{{piece}"),
        }
    })
}

fn arguments(given: &[FunctionArg]) -> Vec<String> {
    let text = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => format!("({value})"),
        other => other.to_string(),
    };
    given.iter().map(text).collect()
}

fn unsupported(what: &str) -> Error {
    Error::of(Reason::Unsupported, format!("not supported in a query of the catalog: {what}"))
}

fn rewritten(expr: &Expr) -> Result<Option<String>> {
    let elements = |array: &Expr| format!("(SELECT value FROM json_each(_elements({array})))");
    let not = |negated: &bool| if *negated { "NOT " } else { "" };
    Ok(Some(match expr {
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => {
                format!("'{}'", text.replace('\'', "''"))
            }
            Value::Placeholder(name) => name.replace('$', "?"),
            _ => return Ok(None),
        },
        Expr::Identifier(name) if name.quote_style.is_none() && name.value == "current_schema" => "'main'".to_owned(),
        Expr::Collate { expr, .. } => expr.to_string(),
        Expr::Cast { expr, data_type, .. } => fill(cast(data_type).0, &[format!("({expr})")]),
        Expr::Array(array) => format!("_array(json_array({}))", array.elem.iter().join(", ")),
        Expr::AnyOp { left, compare_op: Operator::Eq, right, .. } => format!("({left} IN {})", elements(right)),
        Expr::AllOp { left, compare_op: Operator::NotEq, right } => format!("({left} NOT IN {})", elements(right)),
        Expr::Like { negated, expr, pattern, escape_char: None, .. } => {
            format!("({expr} {}LIKE {pattern} ESCAPE '\\')", not(negated))
        }
        Expr::ILike { negated, expr, pattern, .. } => {
            format!("(lower({expr}) {}LIKE lower({pattern}) ESCAPE '\\')", not(negated))
        }
        Expr::CompoundFieldAccess { root, access_chain }
            if let [path @ .., ast::AccessExpr::Subscript(index)] = &access_chain[..] =>
        {
            format!("(_elements({root}{}) ->> (({index}) - 1))", path.iter().join(""))
        }
        Expr::BinaryOp { left, op, right } => match (op, right.to_string().as_str()) {
            (Operator::PGRegexMatch, _) => format!("_matches({left}, {right})"),
            (Operator::PGRegexNotMatch, _) => format!("(NOT _matches({left}, {right}))"),
            (Operator::PGRegexIMatch, _) => format!("_matches({left}, '(?i)' || {right})"),
            (Operator::PGRegexNotIMatch, _) => format!("(NOT _matches({left}, '(?i)' || {right}))"),
            // The column may be a boolean or a letter.
            (Operator::Eq, flag @ ("'t'" | "'f'")) => format!("({left} IN ({flag}, {}))", u8::from(flag == "'t'")),
            _ => return Ok(None),
        },
        Expr::Function(call) => match (call.name.to_string().as_str(), &call.args) {
            ("array", FunctionArguments::Subquery(query)) => {
                format!("(WITH _rows(_item) AS ({query}) SELECT _array(json_group_array(_item)) FROM _rows)")
            }
            (name, _) if SAME.iter().any(|(known, _)| *known == name) => return Ok(None),
            (name, given) => {
                let given = if let FunctionArguments::List(list) = given { arguments(&list.args) } else { Vec::new() };
                fill(form(name).ok_or_else(|| unsupported(&format!("the function {name}")))?.0, &given)
            }
        },
        _ => return Ok(None),
    }))
}

impl Translator {
    fn name_columns(&mut self, select: &mut Select) {
        for item in &mut select.projection {
            let (expr, name) = match item {
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if name.value != "current_schema" => continue,
                SelectItem::UnnamedExpr(Expr::CompoundIdentifier(_)) => continue,
                SelectItem::UnnamedExpr(expr) => (expr.clone(), heading(expr)),
                SelectItem::ExprWithAlias { expr, alias } => (expr.clone(), Some(alias.value.clone())),
                _ => continue,
            };
            self.unnamed += 1;
            let name = name.unwrap_or_else(|| format!("{UNNAMED}{}", self.unnamed));
            self.types.extend(type_of(&expr).map(|found| (name.clone(), found)));
            *item = SelectItem::ExprWithAlias { expr, alias: Ident::new(quoted(&name)) };
        }
    }
}

/// Leaves only the names of its columns.
fn hollow(select: &mut Select) {
    let null = || Expr::value(Value::Null);
    for item in &mut select.projection {
        match item {
            SelectItem::ExprWithAlias { expr, .. } => *expr = null(),
            SelectItem::UnnamedExpr(expr) => {
                *item = SelectItem::ExprWithAlias {
                    alias: Ident::new(quoted(&heading(expr).unwrap_or_default())),
                    expr: null(),
                }
            }
            _ => *item = SelectItem::UnnamedExpr(null()),
        }
    }
    (select.from, select.having, select.distinct) = (Vec::new(), None, None);
    (select.selection, select.group_by) =
        (Some(done("0".to_owned())), GroupByExpr::Expressions(Vec::new(), Vec::new()));
}

impl Walker for Translator {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        if matches!(&*query.body, SetExpr::Select(select) if is_empty(select)) {
            query.order_by = None;
        }
        Ok(())
    }

    fn enter_select(&mut self, select: &mut Select) -> Result<()> {
        self.name_columns(select);
        if is_empty(select) {
            hollow(select);
        }
        Ok(())
    }

    fn leave_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let series = |list: String| format!("SELECT value FROM json_each({list})");
        let (name, rows, alias) = match &*factor {
            TableFactor::UNNEST { alias, array_exprs, .. } => {
                ("unnest".to_owned(), series(format!("_elements({})", array_exprs.iter().join(", "))), alias)
            }
            TableFactor::Table { name, args: Some(given), alias, .. } => match name.to_string() {
                name if name == "generate_series" => {
                    (name, series(fill("_series({0}, {1})", &arguments(&given.args))), alias)
                }
                name if name == "pg_get_keywords" => {
                    (name, "SELECT 'pivot' AS word UNION ALL SELECT 'qualify'".to_owned(), alias)
                }
                name => return Err(unsupported(&format!("the function {name}"))),
            },
            TableFactor::Derived { subquery, alias: alias @ Some(named), .. } if !named.columns.is_empty() => {
                (String::new(), subquery.to_string(), alias)
            }
            _ => return Ok(()),
        };
        let name = quoted(alias.as_ref().map_or(&name, |alias| &alias.name.value));
        let columns = alias.iter().flat_map(|alias| &alias.columns).map(|column| quoted(&column.name.value)).join(", ");
        let sql = match (columns.as_str(), rows.contains("json_each")) {
            ("", false) => format!("({rows}) {name}"),
            (columns, _) => format!(
                "(WITH _rows({}) AS ({rows}) SELECT * FROM _rows) {name}",
                if columns.is_empty() { &name } else { columns }
            ),
        };
        let (with_hints, partitions, index_hints) = Default::default();
        let name = vec![Ident::new(sql)].into();
        *factor = TableFactor::Table {
            name,
            alias: None,
            args: None,
            with_hints,
            version: None,
            with_ordinality: false,
            partitions,
            json_path: None,
            sample: None,
            index_hints,
        };
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        match rewritten(expr) {
            Ok(Some(sql)) if sql.len() > MAX_BYTES => {
                return Err(unsupported("functions that are nested so deep"));
            }
            Ok(Some(sql)) => *expr = done(sql),
            Ok(None) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
