//! Small functions that our rules put into plans. Two of one name are equal, as the optimizer needs them to be.

use std::hash::{Hash, Hasher};

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

#[derive(Debug)]
pub(super) enum Returns {
    This(DataType),
    /// The type of its first argument.
    Same,
}

type Body = fn(&[ArrayRef]) -> Result<ArrayRef>;

/// It takes its arguments in whatever types they have.
pub(super) fn function(name: &'static str, returns: Returns, body: Body) -> ScalarUDF {
    ScalarUDF::new_from_impl(Function {
        name,
        returns,
        body,
        signature: Signature::variadic_any(Volatility::Immutable),
    })
}

/// The same value, of which DataFusion then knows neither the order nor whether it is unique.
pub(super) fn veil(value: Expr) -> Expr {
    function("same", Returns::Same, |values| Ok(values[0].clone())).call(vec![value])
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    returns: Returns,
    body: Body,
    signature: Signature,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(if let Returns::This(own) = &self.returns { own } else { &types[0] }.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        (self.body)(&ColumnarValue::values_to_arrays(&call.args)?).map(ColumnarValue::Array)
    }
}
