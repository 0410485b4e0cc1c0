//! `coalesce(day, '9999-12-31')`. DataFusion's own asks for the type before any text is read, and finds none.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::functions::core::coalesce;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

/// Stands for DataFusion's until its arguments have one type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Coalesce(Arc<ScalarUDF>);

pub(super) fn function() -> ScalarUDF {
    ScalarUDF::new_from_impl(Coalesce(coalesce()))
}

pub(in crate::semantics) fn with_stock_coalesce(mut expr: Expr) -> Expr {
    if let Expr::ScalarFunction(call) = &mut expr
        && let Some(Coalesce(stock)) = call.func.inner().downcast_ref()
    {
        call.func = Arc::clone(stock);
    }
    expr
}

impl ScalarUDFImpl for Coalesce {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let written = types.iter().find(|own| own.is_temporal() || **own == DataType::Boolean);
        let read = types.iter().map(|own| written.filter(|_| own.is_string()).unwrap_or(own).clone());
        self.0.coerce_types(&read.collect::<Vec<_>>())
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
