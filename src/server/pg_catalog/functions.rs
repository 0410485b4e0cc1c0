//! PostgreSQL's catalogs and functions that have no rows or code of their own here.

use arrow::datatypes::DataType;
use itertools::Itertools;
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use serde_json::Value;

const MAX_SERIES: i64 = 10_000;

/// The catalogs of things that farjoin does not have, with the columns that clients ask of them in outer joins.
pub(super) const EMPTY: &[(&str, &str)] = &[
    ("constraint_column_usage", "table_schema, table_name, column_name, constraint_schema, constraint_name"),
    ("key_column_usage", "table_schema, table_name, column_name, constraint_schema, constraint_name, ordinal_position"),
    ("pg_am", "oid, amname"),
    ("pg_attrdef", "oid, adrelid, adnum, adbin"),
    ("pg_auth_members", "roleid, member"),
    ("pg_collation", "oid, collname, collnamespace"),
    ("pg_constraint", "oid, conname, connamespace, contype, conrelid, contypid, conindid, confrelid, conkey, confkey"),
    ("pg_depend", "classid, objid, objsubid, refclassid, refobjid, refobjsubid, deptype"),
    ("pg_description", "objoid, classoid, objsubid, description"),
    ("pg_enum", "oid, enumtypid, enumsortorder, enumlabel"),
    ("pg_extension", "oid, extname"),
    ("pg_foreign_server", "oid, srvname"),
    ("pg_foreign_table", "ftrelid, ftserver, ftoptions"),
    ("pg_index", "indexrelid, indrelid, indkey, indisprimary, indisunique"),
    ("pg_indexes", "schemaname, tablename, indexname"),
    ("pg_inherits", "inhrelid, inhparent, inhseqno"),
    ("pg_opclass", "oid, opcname"),
    ("pg_partitioned_table", "partrelid"),
    ("pg_policy", "oid, polrelid"),
    ("pg_proc", "oid, proname, pronamespace"),
    ("pg_publication", "oid, pubname"),
    ("pg_publication_namespace", "oid"),
    ("pg_publication_rel", "oid"),
    ("pg_range", "rngtypid, rngsubtype, rngmultitypid"),
    ("pg_rewrite", "oid, ev_class"),
    ("pg_sequence", "seqrelid"),
    ("pg_shdescription", "objoid, classoid, description"),
    ("pg_statistic_ext", "oid"),
    ("pg_tablespace", "oid, spcname"),
    ("pg_trigger", "oid, tgrelid"),
    ("referential_constraints", "constraint_schema, constraint_name"),
    ("routines", "routine_schema, routine_name"),
    ("sequences", "sequence_schema, sequence_name"),
    ("table_constraints", "table_schema, table_name, constraint_schema, constraint_name, constraint_type"),
];

/// SQLite's own functions that mean the same, and what they return if not text.
pub(super) const SAME: [(&str, Option<DataType>); 14] = [
    ("coalesce", None),
    ("concat", None),
    ("count", Some(DataType::Int64)),
    ("length", Some(DataType::Int32)),
    ("lower", None),
    ("max", None),
    ("min", None),
    ("nullif", None),
    ("replace", None),
    ("row_number", Some(DataType::Int64)),
    ("string_agg", None),
    ("substr", None),
    ("sum", Some(DataType::Int64)),
    ("upper", None),
];

/// A function in SQLite's SQL, with `{0}` for its first argument, and what it returns.
pub(super) fn form(name: &str) -> Option<(&'static str, DataType)> {
    use DataType::{Boolean, Int32, Int64, Utf8};
    Some(match name {
        "version" => ("(SELECT 'PostgreSQL ' || _value FROM _setting WHERE _name = 'server_version')", Utf8),
        "current_schema" => ("'main'", Utf8),
        "current_schemas" => ("iif({0}, '{pg_catalog,main}', '{main}')", Utf8),
        "current_database" | "current_catalog" => ("(SELECT _value FROM _setting WHERE _name = 'database')", Utf8),
        "current_user" | "session_user" | "user" => {
            ("(SELECT _value FROM _setting WHERE _name = 'session_authorization')", Utf8)
        }
        "current_setting" => ("(SELECT _value FROM _setting WHERE _name = {0})", Utf8),
        "pg_backend_pid" => ("0", Int32),
        "pg_is_in_recovery" | "pg_is_other_temp_schema" | "pg_relation_is_publishable" => ("0", Boolean),
        "pg_type_is_visible"
        | "pg_collation_is_visible"
        | "pg_has_role"
        | "has_schema_privilege"
        | "has_table_privilege"
        | "has_column_privilege"
        | "has_any_column_privilege"
        | "has_database_privilege" => ("1", Boolean),
        "pg_get_userbyid" => ("'admin'", Utf8),
        "pg_encoding_to_char" | "pg_client_encoding" => ("'UTF8'", Utf8),
        "obj_description"
        | "col_description"
        | "shobj_description"
        | "pg_get_expr"
        | "pg_get_constraintdef"
        | "pg_get_indexdef"
        | "pg_get_serial_sequence"
        | "pg_get_partkeydef" => ("NULL", Utf8),
        "pg_table_is_visible" => ("({0} IN (SELECT _oid FROM _relation WHERE _is_visible))", Boolean),
        "pg_get_viewdef" => ("(SELECT _definition FROM _relation WHERE _oid = {0})", Utf8),
        "pg_table_size" | "pg_relation_size" | "pg_total_relation_size" => {
            ("(SELECT _bytes FROM _relation WHERE _oid = {0})", Int64)
        }
        "pg_size_pretty" => {
            ("iif({0} < 10240, {0} || ' bytes', iif({0} < 10485760, ({0} >> 10) || ' kB', ({0} >> 20) || ' MB'))", Utf8)
        }
        "to_regclass" => (
            "(SELECT _oid FROM _relation WHERE lower(replace({0}, '\"', '')) IN (lower(_schema || '.' || _name), iif(_is_visible, lower(_name), NULL)))",
            Int64,
        ),
        "to_regtype" => ("(SELECT _oid FROM _type WHERE replace({0}, '\"', '') IN (_name, _spelled))", Int64),
        "format_type" => (
            "(SELECT iif(_name LIKE '%numeric' AND {1} >= 4, replace(_spelled, 'numeric', \
             'numeric(' || (({1} - 4) >> 16) || ',' || (({1} - 4) & 2047) || ')'), _spelled) FROM _type WHERE _oid = {0})",
            Utf8,
        ),
        "quote_ident" => {
            ("iif(_matches({0}, '^[a-z_][a-z0-9_]*$'), {0}, '\"' || replace({0}, '\"', '\"\"') || '\"')", Utf8)
        }
        "array_to_string" => ("(SELECT string_agg(value, {1}) FROM json_each(_elements({0})))", Utf8),
        "array_upper" | "array_length" | "cardinality" => ("json_array_length(_elements({0}))", Int32),
        "array_agg" => ("_array(json_group_array({0}))", Utf8),
        "bool_and" => ("min({0})", Boolean),
        "bool_or" => ("max({0})", Boolean),
        "left" => ("substr({0}, 1, {1})", Utf8),
        _ => return None,
    })
}

fn failure(error: impl std::error::Error + Send + Sync + 'static) -> rusqlite::Error {
    rusqlite::Error::UserFunctionError(error.into())
}

/// An array is its text, as in `{a,b}`, and JSON while SQLite takes it apart.
pub(super) fn install(connection: &Connection) -> rusqlite::Result<()> {
    type Function = fn(&Context) -> rusqlite::Result<Option<String>>;
    let functions: [(&str, i32, Function); 3] = [
        ("_elements", 1, |call| {
            let element = |text: &str| text.parse::<i64>().map_or_else(|_| text.trim_matches('"').into(), Value::from);
            let elements =
                |text: String| text.trim_matches(['{', '}']).split_terminator(',').map(element).collect::<Value>();
            Ok(call.get::<Option<String>>(0)?.map(|text| elements(text).to_string()))
        }),
        ("_array", 1, |call| {
            let elements: Vec<Value> = serde_json::from_str(&call.get::<String>(0)?).map_err(failure)?;
            let text = |value: &Value| {
                value
                    .as_str()
                    .filter(|text| text.chars().all(|c| c.is_alphanumeric() || c == '_'))
                    .map_or(value.to_string(), str::to_owned)
            };
            Ok(Some(format!("{{{}}}", elements.iter().map(text).join(","))))
        }),
        ("_series", 2, |call| {
            let (Some(from), Some(to)) = (call.get::<Option<i64>>(0)?, call.get::<Option<i64>>(1)?) else {
                return Ok(None);
            };
            if to.saturating_sub(from) > MAX_SERIES {
                return Err(failure(std::io::Error::other(format!(
                    "a series in a query of the catalog has at most {MAX_SERIES} rows"
                ))));
            }
            Ok(Some((from..=to).collect::<Value>().to_string()))
        }),
    ];
    let flags = FunctionFlags::SQLITE_DETERMINISTIC;
    functions.into_iter().try_for_each(|(name, arguments, function)| {
        connection.create_scalar_function(name, arguments, flags, move |call| function(call))
    })?;
    connection.create_scalar_function("_matches", 2, flags, |call| {
        let pattern = call.get_or_create_aux(1, |text| {
            Ok::<_, Box<dyn std::error::Error + Send + Sync>>(regex::Regex::new(text.as_str()?)?)
        })?;
        Ok(call.get::<Option<String>>(0)?.map(|text| pattern.is_match(&text)))
    })
}
