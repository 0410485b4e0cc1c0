//! `generate_series` as a list. DataFusion's takes no decimals, counts time in nanoseconds, and stops at a change of clocks.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, PrimitiveArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Decimal128Type, Field, Int64Type, IntervalMonthDayNanoType,
    TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::semantics::decimal::Digits;
use crate::semantics::temporal::{Clock, INTERVAL, shift};

const MOST_VALUES: usize = 100_000_000;

pub(super) fn function() -> ScalarUDF {
    ScalarUDF::new_from_impl(Series(Signature::user_defined(Volatility::Immutable)))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Series(Signature);

impl ScalarUDFImpl for Series {
    fn name(&self) -> &str {
        "generate_series"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let zone = |own: &DataType| if let DataType::Timestamp(_, zone) = own { zone.clone() } else { None };
        let typed = || types.iter().filter(|own| !own.is_null() && !own.is_string());
        let digits = typed().map(Digits::of).collect::<Option<Vec<_>>>();
        match (types, digits.map(|digits| digits.iter().map(|own| own.scale).max().unwrap_or_default())) {
            ([_, _] | [_, _, _], Some(0)) => Ok(vec![DataType::Int64; types.len()]),
            ([_, _] | [_, _, _], Some(scale)) => {
                Ok(vec![Digits { whole: 38 - scale.min(19), scale: scale.min(19) }.data_type(); types.len()])
            }
            ([_, _, _], None) if typed().all(DataType::is_temporal) => {
                let moment = DataType::Timestamp(TimeUnit::Microsecond, types.iter().find_map(zone));
                Ok(vec![moment.clone(), moment, INTERVAL])
            }
            _ => plan_err!("generate_series takes two exact numbers and maybe a step, or two moments and an interval"),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(self.coerce_types(types)?.swap_remove(0), true))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given = ColumnarValue::values_to_arrays(&call.args)?;
        let series = match given[0].data_type() {
            DataType::Int64 => of_numbers::<Int64Type>(&given, 1),
            DataType::Decimal128(_, scale) => {
                of_numbers::<Decimal128Type>(&given, 10_i128.pow(scale.unsigned_abs().into()))
            }
            moment => {
                let (clock, steps) = (Clock::of(moment)?, given[2].as_primitive::<IntervalMonthDayNanoType>());
                lists::<TimestampMicrosecondType>(&given, |row, at| shift(&clock, at, steps.value(row), 1))
            }
        };
        series.map(ColumnarValue::Array)
    }
}

fn of_numbers<T: ArrowPrimitiveType>(given: &[ArrayRef], one: T::Native) -> Result<ArrayRef> {
    let steps = given.get(2).map(|steps| steps.as_primitive::<T>());
    lists::<T>(given, |row, at| at.add_checked(steps.map_or(one, |steps| steps.value(row))).ok())
}

/// `next` takes a step, unless that leaves the type's range.
fn lists<T: ArrowPrimitiveType>(
    given: &[ArrayRef],
    next: impl Fn(usize, T::Native) -> Option<T::Native>,
) -> Result<ArrayRef> {
    let (mut values, mut lengths) = (Vec::new(), vec![0; given[0].len()]);
    for row in (0..lengths.len()).filter(|row| given.iter().all(|argument| argument.is_valid(*row))) {
        let ([first, last], before) = ([0, 1].map(|n| given[n].as_primitive::<T>().value(row)), values.len());
        let Some(direction) =
            next(row, T::Native::ZERO).map(|step| step.compare(T::Native::ZERO)).filter(|way| way.is_ne())
        else {
            return exec_err!("the step of generate_series is zero or out of range");
        };
        let series =
            std::iter::successors(Some(first), |at| next(row, *at)).take_while(|at| at.compare(last) != direction);
        values.extend(series.take(MOST_VALUES + 1 - before));
        if values.len() > MOST_VALUES {
            return exec_err!("generate_series is past the limit of {MOST_VALUES} values");
        }
        lengths[row] = values.len() - before;
    }
    let own = given[0].data_type();
    let values = Arc::new(PrimitiveArray::<T>::new(values.into(), None).with_data_type(own.clone()));
    let field = Arc::new(Field::new_list_field(own.clone(), true));
    Ok(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), values, None)?))
}
