//! Aggregate and window functions, where DataFusion's ways to make them fast change their answers.

use std::sync::Arc;

use arrow::datatypes::{ArrowPrimitiveType, DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::{DFSchema, Result, ScalarValue, not_impl_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, GroupsAccumulator, Signature,
    WindowFunctionDefinition, when,
};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;
use num_traits::Float;

use super::sliding::Sliding;
use super::{frames, percentiles};
use crate::semantics::coercion::meet;
use crate::semantics::temporal::INTERVAL;

/// The starts of the names of functions that keep floats, or cannot slide by themselves.
const CANNOT_SLIDE: [&str; 7] = ["bit_", "var", "stddev", "covar", "corr", "regr_", "bool_"];

/// As windows these have no FILTER. It becomes a NULL argument, which they pass over.
pub(crate) const UNFILTERED_WINDOWS: [&str; 5] = ["count", "sum", "avg", "min", "max"];

pub(crate) fn is_extreme(name: &str) -> bool {
    matches!(name, "min" | "max")
}

pub(in crate::semantics) fn mend(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let first = |arguments: &[Expr]| arguments.first().map_or(Ok(DataType::Null), |first| first.get_type(schema));
    let careful = |stock: &Arc<AggregateUDF>| Arc::new(AggregateUDF::new_from_impl(Careful(Arc::clone(stock))));
    match &mut expr {
        Expr::AggregateFunction(call) => match (call.func.name(), first(&call.params.args)?) {
            ("min" | "max", DataType::Float32 | DataType::Float64) | ("corr" | "string_agg", _) => {
                call.func = careful(&call.func)
            }
            ("avg", INTERVAL) if !call.params.distinct => call.func = Arc::new(percentiles::mean_interval()),
            _ => {}
        },
        Expr::WindowFunction(call) => {
            let (name, params) = (call.fun.name().to_owned(), &mut call.params);
            if UNFILTERED_WINDOWS.contains(&&*name)
                && let Some(value) = params.args.first_mut()
                && let Some(filter) = params.filter.take()
            {
                *value = when(filter.cast_to(&DataType::Boolean, schema)?, std::mem::take(value)).end()?;
            }
            let is_faulty = CANNOT_SLIDE.iter().any(|start| name.starts_with(start))
                || is_extreme(&name)
                || (matches!(&*name, "sum" | "avg") && first(&params.args)?.is_floating());
            match (&mut call.fun, &*name, &mut params.args[..]) {
                (WindowFunctionDefinition::AggregateUDF(stock), ..)
                    if is_faulty && (!params.distinct || is_extreme(&name)) =>
                {
                    *stock = careful(stock)
                }
                (_, "lag" | "lead", [_, Expr::Literal(offset, _), ..]) if offset.is_null() => {
                    return not_impl_err!("NULL as the offset of {name}");
                }
                (_, "lag" | "lead", [value, _, default]) if !value.get_type(schema)?.is_string() => {
                    meet(vec![value, default], schema)?;
                }
                _ => {}
            }
            frames::mend(params, schema)?;
        }
        _ => {}
    }
    Ok(expr)
}

/// DataFusion's function, less its faults. Its sliding totals subtract; its grouped `corr` sums squares, which cancel; and its
/// grouped `min` and `max` of floats start from the greatest finite one, and cannot compare NaN. A running
/// `max` is taken for sorted with its NULLs last, though they come first. And `string_agg` wants its rows
/// sorted for it, which cannot be done for two with different orders.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Careful(Arc<AggregateUDF>);

fn extreme<T: ArrowPrimitiveType<Native: Float> + Send>(is_max: bool) -> Box<dyn GroupsAccumulator> {
    let keep = move |kept: &mut T::Native, new: T::Native| {
        let (less, more) = if is_max { (*kept, new) } else { (new, *kept) };
        if more.is_nan() || less < more {
            *kept = new;
        }
    };
    let start = if is_max { T::Native::neg_infinity() } else { T::Native::nan() };
    Box::new(PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep).with_starting_value(start))
}

impl AggregateUDFImpl for Careful {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        match self.name() {
            "string_agg" => AggregateOrderSensitivity::Beneficial,
            _ => AggregateOrderSensitivity::Insensitive,
        }
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if is_extreme(self.name()) {
            return self.0.create_sliding_accumulator(args);
        }
        let stock = AggregateExprBuilder::new(Arc::clone(&self.0), args.exprs.to_vec()).alias(args.name);
        Ok(Box::new(Sliding::new(stock.schema(Arc::new(args.schema.clone())).build()?)?))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.name() != "corr" && self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        if !is_extreme(self.name()) || !args.return_type().is_floating() {
            return self.0.create_groups_accumulator(args);
        }
        let make =
            if *args.return_type() == DataType::Float32 { extreme::<Float32Type> } else { extreme::<Float64Type> };
        Ok(make(self.name() == "max"))
    }
}
