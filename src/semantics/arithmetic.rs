//! `+`, `-`, `*`, `/` and `%` as functions that fail on overflow, where DataFusion's operators wrap.

use std::sync::Arc;

use arrow::array::Datum;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use farjoin_connector::values::NUMERIC;

use super::decimal::{self, Digits};
use super::floats::with_one_nan;
use super::temporal;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operation {
    pub fn of(self, left: Expr, right: Expr) -> Expr {
        let signature = Signature::user_defined(Volatility::Immutable);
        ScalarUDF::new_from_impl(Arithmetic { operation: self, signature }).call(vec![left, right])
    }

    pub(super) fn of_operator(operator: impl ToString) -> Option<Self> {
        let symbol = operator.to_string();
        [Self::Add, Self::Subtract, Self::Multiply, Self::Divide, Self::Remainder]
            .into_iter()
            .find(|operation| operation.symbol() == symbol)
    }

    /// Takes apart what [`Operation::of`] made.
    pub fn parts(expr: &Expr) -> Option<(Self, &Expr, &Expr)> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref::<Arithmetic>()?.operation, call.args.first()?, call.args.get(1)?))
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    /// The types that the operands are given, and that of the result.
    pub fn types(self, left: &DataType, right: &DataType) -> Option<[DataType; 3]> {
        if left.is_temporal() || right.is_temporal() {
            return temporal::types(self, left, right);
        }
        // Text and NULL take the other side's type, as an untyped constant does.
        let adopt = |own: &DataType, other: &DataType| match own {
            DataType::Null if other.is_null() => DataType::Int64,
            _ if own.is_string() && other.is_decimal() => NUMERIC,
            _ if own.is_null() || own.is_string() => other.clone(),
            _ => own.clone(),
        };
        let (left, right) = (adopt(left, right), adopt(right, left));
        let same = |data_type: DataType| Some([data_type.clone(), data_type.clone(), data_type]);
        match (&left, &right) {
            _ if !left.is_numeric() || !right.is_numeric() => None,
            (DataType::Float32, DataType::Float32) => same(DataType::Float32),
            _ if left.is_floating() || right.is_floating() => same(DataType::Float64),
            _ if left.is_signed_integer() && right.is_signed_integer() => same(binary_numeric_coercion(&left, &right)?),
            _ if left.is_integer() && right.is_integer() => same(DataType::Int64),
            _ => {
                let (left, right) = (Digits::of(&left)?.data_type(), Digits::of(&right)?.data_type());
                decimal::result_type(self, &left, &right).map(|result| [left, right, result])
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Arithmetic {
    operation: Operation,
    signature: Signature,
}

impl Arithmetic {
    fn types(&self, types: &[DataType]) -> Result<[DataType; 3]> {
        let (left, right) = (&types[0], &types[1]);
        self.operation
            .types(left, right)
            .ok_or_else(|| plan_datafusion_err!("cannot compute {left} {} {right}", self.name()))
    }
}

impl ScalarUDFImpl for Arithmetic {
    fn name(&self) -> &str {
        self.operation.symbol()
    }

    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(format!("({} {} {})", args[0].schema_name(), self.name(), args[1].schema_name()))
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.types(types)?[..2].to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.types(types).map(|[_, _, result]| result)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = args.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        Ok(Arc::new(Field::new(
            self.name(),
            self.return_type(&types)?,
            args.arg_fields.iter().any(|field| field.is_nullable()),
        )))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = call.return_field.data_type();
        let [left, right] = &ColumnarValue::values_to_arrays(&call.args)?[..] else {
            return Err(plan_datafusion_err!("{} takes two operands", self.name()));
        };
        let values = if result.is_decimal() {
            decimal::compute(self.operation, left, right, result)?
        } else if left.data_type().is_temporal() || right.data_type().is_temporal() {
            temporal::compute(self.operation, left, right)?
        } else {
            if result.is_floating() && matches!(self.operation, Operation::Divide | Operation::Remainder) {
                refuse_zero(left, right)?;
            }
            let kernel: fn(&dyn Datum, &dyn Datum) -> _ = match self.operation {
                Operation::Add => numeric::add,
                Operation::Subtract => numeric::sub,
                Operation::Multiply => numeric::mul,
                Operation::Divide => numeric::div,
                Operation::Remainder => numeric::rem,
            };
            with_one_nan(kernel(left, right)?)
        };
        if call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&values, 0)?));
        }
        Ok(ColumnarValue::Array(values))
    }
}

fn refuse_zero(
    dividends: &dyn arrow::array::Array,
    divisors: &dyn arrow::array::Array,
) -> Result<(), arrow::error::ArrowError> {
    use arrow::array::AsArray;
    let divisors = arrow::compute::cast(divisors, &DataType::Float64)?;
    let mut divisors = divisors.as_primitive::<arrow::datatypes::Float64Type>().iter().enumerate();
    match divisors.any(|(row, divisor)| divisor == Some(0.0) && dividends.is_valid(row)) {
        true => Err(arrow::error::ArrowError::DivideByZero),
        false => Ok(()),
    }
}

/// Plans the operators, early enough that everything above them gets the right types.
#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let Some(operation) = Operation::of_operator(&raw.op) else {
            return Ok(PlannerResult::Original(super::spans::read_text(raw, schema)));
        };
        Ok(match (type_of(&raw.left, schema), type_of(&raw.right, schema)) {
            (Some(left), Some(right)) if operation.types(&left, &right).is_some() => {
                PlannerResult::Planned(operation.of(beside(raw.left, &right), beside(raw.right, &left)))
            }
            _ => PlannerResult::Original(raw),
        })
    }
}

/// An expression's type. DataFusion's own walk takes time quadratic in a chain of functions.
#[recursive::recursive]
fn type_of(expr: &Expr, schema: &DFSchema) -> Option<DataType> {
    match Operation::parts(expr) {
        Some((operation, left, right)) => {
            operation.types(&type_of(left, schema)?, &type_of(right, schema)?).map(|[_, _, result]| result)
        }
        None => expr.get_type(schema).ok(),
    }
}

/// Beside a decimal, an integer constant counts with its own digits and not with a bigint's 19.
pub(super) fn beside(operand: Expr, other: &DataType) -> Expr {
    match operand {
        Expr::Literal(ScalarValue::Int64(Some(value)), _) if other.is_decimal() => {
            let digits = value.unsigned_abs().checked_ilog10().and_then(|log| u8::try_from(log + 1).ok());
            lit(ScalarValue::Decimal128(Some(value.into()), digits.unwrap_or(1), 0))
        }
        operand => operand,
    }
}
