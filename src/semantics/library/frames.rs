//! `RANGE` frames with an offset. Where DataFusion cannot compute a row's bound, it takes the frame for unbounded.

use arrow::array::ArrayRef;
use arrow::compute::kernels::numeric::{add, sub};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, exec_err, not_impl_err};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{ExprSchemable, WindowFrameBound, WindowFrameUnits, cast, lit};
use farjoin_connector::values::TIMESTAMP;

use crate::semantics::function::{Returns, function};
use crate::semantics::temporal::INTERVAL;

/// Takes a value, a key and an offset.
fn if_reached(values: &[ArrayRef], is_added: bool) -> Result<ArrayRef> {
    match if is_added { add(&values[1], &values[2]) } else { sub(&values[1], &values[2]) } {
        Ok(_) => Ok(values[0].clone()),
        Err(_) => exec_err!(
            "a bound of a RANGE frame is out of range, or a time that a change of clocks skips or repeats; \
             for the latter, order by the key AT TIME ZONE its zone"
        ),
    }
}

pub(super) fn mend(params: &mut WindowFunctionParams, schema: &DFSchema) -> Result<()> {
    let (frame, [key]) = (&params.window_frame, &mut params.order_by[..]) else { return Ok(()) };
    for bound in [&frame.start_bound, &frame.end_bound] {
        let (offset, is_added) = match bound {
            _ if frame.units != WindowFrameUnits::Range || bound.is_unbounded() => continue,
            WindowFrameBound::CurrentRow => continue,
            WindowFrameBound::Preceding(offset) => (offset, !key.asc),
            WindowFrameBound::Following(offset) => (offset, key.asc),
        };
        // A date would drop the offset's hours.
        let (wide, step) = match key.expr.get_type(schema)? {
            own if own.is_signed_integer() => (DataType::Int64, DataType::Int64),
            DataType::Date32 => (TIMESTAMP, INTERVAL),
            own @ DataType::Timestamp(..) => (own, INTERVAL),
            DataType::Time64(_) => {
                return not_impl_err!("RANGE with an offset from a time of day; add a date to the key");
            }
            _ => return Ok(()),
        };
        key.expr = std::mem::take(&mut key.expr).cast_to(&wide, schema)?;
        let check = match is_added {
            true => function("if reached above", Returns::Same, |values| if_reached(values, true)),
            false => function("if reached below", Returns::Same, |values| if_reached(values, false)),
        };
        if let Some(value) = params.args.first_mut() {
            *value = check.call(vec![std::mem::take(value), key.expr.clone(), cast(lit(offset.clone()), step)]);
        }
    }
    Ok(())
}
