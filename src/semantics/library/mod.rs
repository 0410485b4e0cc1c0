//! DataFusion's functions that answer otherwise than PostgreSQL's of the same name. A call of one is replaced
//! once its arguments have their types.

mod aggregates;
mod bytes;
mod choice;
mod frames;
mod moments;
mod numbers;
mod patterns;
mod percentiles;
mod regexes;
mod series;
mod sliding;

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::functions_nested::remove::array_remove_all_udf;
use datafusion::functions_nested::replace::array_replace_all_udf;
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, ScalarUDF, lit};
use itertools::Itertools;

pub(super) use aggregates::mend as mend_aggregate;
pub(crate) use aggregates::{UNFILTERED_WINDOWS, is_extreme};
pub(super) use choice::with_stock_coalesce;
pub(crate) use moments::{AT_ZONE, ROUNDED};
pub(super) use numbers::{keep_places, without_order};

/// The functions that are added, and those that get PostgreSQL's name as well.
pub(super) fn scalars() -> Vec<Arc<ScalarUDF>> {
    let sign = ScalarUDF::clone(&datafusion::functions::math::signum()).with_aliases(["sign"]);
    moments::functions().into_iter().chain([sign, series::function(), choice::function()]).map(Arc::new).collect()
}

pub(super) fn aggregates() -> Vec<Arc<AggregateUDF>> {
    use datafusion::functions_aggregate::{bool_and_or::bool_and_udaf, variance::var_samp_udaf};
    let renamed = [(var_samp_udaf(), "variance"), (bool_and_udaf(), "every")];
    let renamed = renamed.map(|(function, name)| AggregateUDF::clone(&function).with_aliases([name]));
    percentiles::functions().into_iter().chain(renamed).map(Arc::new).collect()
}

/// Ahead of DataFusion's coercion of this expression. `zone` is the session's.
pub(super) fn mend(expr: Expr, schema: &DFSchema, zone: &Arc<str>) -> Result<Expr> {
    let Expr::ScalarFunction(call) = &expr else { return aggregates::mend(regexes::mend_operator(expr), schema) };
    let mend = match call.name() {
        "array_length" => return Ok(nullif(expr, lit(0_u64))),
        "array_remove" => return Ok(array_remove_all_udf().call(call.args.clone())),
        "array_replace" => return Ok(array_replace_all_udf().call(call.args.clone())),
        name if name.starts_with("regexp_") => return Ok(regexes::mend(call.clone())),
        name if numbers::NAMES.contains(&name) => numbers::mend,
        name if bytes::NAMES.contains(&name) => bytes::mend,
        name if moments::NAMES.contains(&name) => moments::mend,
        _ => return Ok(expr),
    };
    let types: Vec<_> = call.args.iter().map(|argument| argument.get_type(schema)).try_collect()?;
    Ok(mend(call, &types, zone).unwrap_or(expr))
}
