//! Aggregates that look at all their values at once. DataFusion's `percentile_cont` keeps only six digits of
//! the place between two values, and it lacks the others.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use arrow::compute::{SortOptions, concat, filter, is_not_null, partition, sort};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, IntervalMonthDayNanoType};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};
use datafusion::physical_expr::expressions::Literal;
use itertools::Itertools;

use crate::semantics::temporal::scaled;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Continuous,
    Discrete,
    Mode,
    MeanInterval,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct OfAll(Kind, Signature);

fn of_all(kind: Kind) -> AggregateUDF {
    AggregateUDF::new_from_impl(OfAll(kind, Signature::user_defined(Volatility::Immutable)))
}

pub(super) fn functions() -> [AggregateUDF; 3] {
    [of_all(Kind::Continuous).with_aliases(["quantile_cont"]), of_all(Kind::Discrete), of_all(Kind::Mode)]
}

pub(super) fn mean_interval() -> AggregateUDF {
    of_all(Kind::MeanInterval)
}

impl AggregateUDFImpl for OfAll {
    fn name(&self) -> &str {
        match self.0 {
            Kind::Continuous => "percentile_cont",
            Kind::Discrete => "percentile_disc",
            Kind::Mode => "mode",
            Kind::MeanInterval => "avg",
        }
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(match (self.0, types) {
            (Kind::Continuous, [own, _]) if own.is_numeric() || own.is_null() => vec![DataType::Float64; 2],
            (Kind::Discrete, [own, _]) => vec![own.clone(), DataType::Float64],
            (Kind::Mode | Kind::MeanInterval, [own]) => vec![own.clone()],
            _ => {
                return plan_err!(
                    "write mode() or a percentile as in percentile_cont(0.5) WITHIN GROUP (ORDER BY number)"
                );
            }
        })
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.coerce_types(types)?.swap_remove(0))
    }

    fn supports_within_group_clause(&self) -> bool {
        true
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let values = DataType::new_list(args.return_type().clone(), true);
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "values"), values, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let fraction = match args.exprs.get(1).map(|own| own.downcast_ref::<Literal>().map(Literal::value)) {
            _ if args.is_distinct => return plan_err!("{} does not take DISTINCT", self.name()),
            None => 0.0,
            Some(Some(ScalarValue::Float64(Some(fraction @ 0.0..=1.0)))) => *fraction,
            _ => return plan_err!("the fraction of {} must be a constant from 0 to 1", self.name()),
        };
        let descending = args.order_bys.first().is_some_and(|key| key.options.descending);
        Ok(Box::new(Values {
            kind: self.0,
            fraction,
            descending,
            runs: vec![new_empty_array(args.return_type())],
            bytes: 0,
        }))
    }
}

#[derive(Debug)]
struct Values {
    kind: Kind,
    fraction: f64,
    descending: bool,
    runs: Vec<ArrayRef>,
    bytes: usize,
}

impl Values {
    fn all(&self) -> Result<ArrayRef> {
        let all = concat(&self.runs.iter().map(AsRef::as_ref).collect_vec())?;
        Ok(filter(&all, &is_not_null(&all)?)?)
    }
}

impl Accumulator for Values {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.bytes += values[0].to_data().get_slice_memory_size()? + size_of_val(&*values[0]);
        self.runs.push(Arc::clone(&values[0]));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![SingleRowListArrayBuilder::new(self.all()?).build_list_scalar()])
    }

    #[expect(clippy::cast_possible_truncation, reason = "a place is whole, and no more than the count")]
    fn evaluate(&mut self) -> Result<ScalarValue> {
        let all = sort(&self.all()?, Some(SortOptions { descending: self.descending, nulls_first: false }))?;
        let count = all.len() as f64;
        match self.kind {
            _ if all.is_empty() => ScalarValue::try_new_null(all.data_type()),
            Kind::Continuous => {
                let (place, all) = (self.fraction * (count - 1.0), all.as_primitive::<Float64Type>());
                let [low, high] = [place.floor(), place.ceil()].map(|place| all.value(place as usize));
                Ok(if place.fract() == 0.0 { low } else { low + (high - low) * place.fract() }.into())
            }
            Kind::Discrete => ScalarValue::try_from_array(&all, ((self.fraction * count).ceil() as usize).max(1) - 1),
            Kind::Mode => {
                let longest =
                    partition(std::slice::from_ref(&all))?.ranges().into_iter().rev().max_by_key(|run| run.len());
                ScalarValue::try_from_array(&all, longest.unwrap_or_default().start)
            }
            Kind::MeanInterval => {
                let sum = arrow::compute::sum_checked(all.as_primitive::<IntervalMonthDayNanoType>())?;
                Ok(ScalarValue::IntervalMonthDayNano(sum.and_then(|sum| scaled(sum, |part| part / count))))
            }
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.bytes
    }
}
