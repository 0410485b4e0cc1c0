//! Rounding and logarithms.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::math::{log2, log10};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, cast,
};
use farjoin_connector::values::NUMERIC;

use crate::semantics::decimal::Digits;
use crate::semantics::function::{Returns, function};

pub(super) const NAMES: [&str; 5] = ["log", "ceil", "floor", "trunc", "round"];

pub(super) fn mend(call: &ScalarFunction, types: &[DataType], _: &Arc<str>) -> Option<Expr> {
    let is = |base: &Expr, wanted| base.as_literal() == Some(&ScalarValue::Int64(Some(wanted)));
    let float = |x: &Expr| cast(x.clone(), DataType::Float64);
    let digits = types.first().and_then(Digits::of);
    let on = |digits: Digits| {
        let arguments = [cast(call.args[0].clone(), digits.data_type())].into_iter().chain(call.args[1..].to_vec());
        call.func.call(arguments.collect())
    };
    Some(match (call.name(), &call.args[..]) {
        // A quotient of two logarithms falls just short of a whole power.
        ("log", [x]) => log10().call(vec![float(x)]),
        ("log", [base, x]) if is(base, 10) => log10().call(vec![float(x)]),
        ("log", [base, x]) if is(base, 2) => log2().call(vec![float(x)]),
        // `ceil(9.9)` needs one more digit.
        ("ceil" | "floor" | "trunc", [_]) => {
            let digits = digits.map(|digits| Digits { whole: digits.whole + 1, ..digits })?;
            if types[0] == NUMERIC { on(digits) } else { cast(on(digits), Digits { scale: 0, ..digits }.data_type()) }
        }
        ("trunc" | "round", _) if types.first()?.is_integer() => on(digits?),
        ("round", [x]) if types[0].is_floating() => {
            let even = |x: &[ArrayRef]| {
                Ok(Arc::new(x[0].as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even)) as _)
            };
            function("round to even", Returns::Same, even).call(vec![float(x)])
        }
        _ => return None,
    })
}

/// Where `floor(x)` is only compared, its places do no harm, and the optimizer can make a range of `x` of it.
pub(in crate::semantics) fn keep_places(operand: &mut Expr) {
    if let Expr::Cast(own) = operand
        && matches!(own.field.data_type(), DataType::Decimal128(_, 0) | DataType::Decimal256(_, 0))
        && matches!(&*own.expr, Expr::ScalarFunction(call) if call.name() == "floor")
    {
        *operand = std::mem::take(&mut own.expr);
    }
}

/// To tell whether these keep an order, DataFusion asks for the range of their argument. It fails if that is a call,
/// and then cannot sort by them at all.
pub(in crate::semantics) fn without_order(mut expr: Expr) -> Expr {
    const ASKING: [&str; 11] = ["abs", "acos", "acosh", "asin", "atanh", "cosh", "ln", "log", "log2", "log10", "sqrt"];
    if let Expr::ScalarFunction(call) = &mut expr
        && ASKING.contains(&call.name())
    {
        call.func = Arc::new(ScalarUDF::new_from_impl(Unordered(Arc::clone(&call.func))));
    }
    expr
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unordered(Arc<ScalarUDF>);

impl ScalarUDFImpl for Unordered {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}
