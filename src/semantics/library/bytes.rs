//! Functions of `bytea`.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::functions::unicode::expr_fn::{character_length, rpad};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, cast, lit};

use crate::semantics::function::{Returns, function};

pub(super) const NAMES: [&str; 2] = ["character_length", "encode"];

pub(super) fn mend(call: &ScalarFunction, types: &[DataType], _: &Arc<str>) -> Option<Expr> {
    match (call.name(), &call.args[..]) {
        // DataFusion leaves the padding out.
        ("encode", [_, format]) if format.as_literal()?.try_as_str()?? == "base64" => {
            let text = Expr::ScalarFunction(call.clone());
            let length = cast(character_length(text.clone()), DataType::Int64);
            Some(rpad(vec![text, (length + lit(3_i64)) / lit(4_i64) * lit(4_i64), lit("=")]))
        }
        (_, [bytes]) if types[0].is_binary() => {
            let length = |values: &[ArrayRef]| Ok(arrow::compute::kernels::length::length(&values[0])?);
            Some(
                function("bytes in", Returns::This(DataType::Int32), length)
                    .call(vec![cast(bytes.clone(), DataType::Binary)]),
            )
        }
        _ => None,
    }
}
