//! `sum` and `avg` over integers and decimals. They add in a type too wide to overflow on the way,
//! so the answer, or the error, does not depend on the order of the rows or on who adds them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal256Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Field, FieldRef, Int64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions_aggregate::{average::avg_udaf, sum::sum_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use farjoin_connector::values::fits_precision;

use super::arithmetic::Operation;
use super::cast::convert;
use super::decimal::{self, Digits};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Total {
    averages: bool,
}

impl Total {
    pub const SUM: Self = Self { averages: false };
    pub const AVERAGE: Self = Self { averages: true };

    pub fn function(self) -> Arc<AggregateUDF> {
        let function = AggregateUDF::new_from_impl(TotalFunction {
            total: self,
            signature: Signature::user_defined(Volatility::Immutable),
        });
        Arc::new(if self.averages { function.with_aliases(["mean"]) } else { function })
    }

    /// The decimal type that holds any sum of this exact type.
    pub fn wide_type(input: &DataType) -> Option<DataType> {
        let digits = Digits::of(input)?;
        let precision = if digits.whole + digits.scale <= 38 && digits.scale <= 12 { 38 } else { 76 };
        Some(Digits { whole: precision - digits.scale, ..digits }.data_type())
    }

    fn result_type(self, input: &DataType) -> Option<DataType> {
        match input {
            _ if self.averages => {
                let digits = Digits::of(input)?;
                Some(Digits { scale: digits.scale.max(16), ..digits }.data_type())
            }
            DataType::Int64 => Some(DataType::Int64),
            _ => Self::wide_type(input),
        }
    }
}

/// The type of a sum that is under way.
fn state_type(input: &DataType) -> DataType {
    let scale = Digits::of(input).map_or(0, |digits| digits.scale);
    Digits { whole: 76 - scale, scale }.data_type()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TotalFunction {
    total: Total,
    signature: Signature,
}

impl TotalFunction {
    /// DataFusion's own function, for floats and spans of time.
    fn stock(&self, input: &DataType) -> Option<Arc<AggregateUDF>> {
        Digits::of(input).is_none().then(|| if self.total.averages { avg_udaf() } else { sum_udaf() })
    }

    fn totals(&self, args: &AccumulatorArgs) -> Totals {
        let (state, result) = (state_type(args.expr_fields[0].data_type()), args.return_field.data_type().clone());
        Totals { total: self.total, state, result, groups: Vec::new() }
    }
}

impl AggregateUDFImpl for TotalFunction {
    fn name(&self) -> &str {
        if self.total.averages { "avg" } else { "sum" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![match types {
            [DataType::Dictionary(_, values)] => return self.coerce_types(std::slice::from_ref(values)),
            [input] if input.is_null() || (input.is_integer() && *input != DataType::UInt64) => DataType::Int64,
            [input] if input.is_floating() => DataType::Float64,
            [input @ (DataType::Duration(_) | DataType::Interval(_))] => input.clone(),
            [input] if let Some(digits) = Digits::of(input) => digits.data_type(),
            _ => return plan_err!("{} takes one number; cast text to numeric first", self.name()),
        }])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let input = self.coerce_types(types)?.swap_remove(0);
        Ok(self.total.result_type(&input).unwrap_or(input))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let input = args.input_fields[0].data_type();
        if let Some(stock) = self.stock(input) {
            return stock.state_fields(args);
        }
        let field = |part, data_type| Arc::new(Field::new(format_state_name(args.name, part), data_type, true));
        Ok(if args.is_distinct {
            vec![field("values", DataType::new_list(input.clone(), true))]
        } else {
            vec![field("sum", state_type(input)), field("count", DataType::Int64)]
        })
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let input = args.expr_fields[0].data_type().clone();
        match self.stock(&input) {
            Some(stock) => stock.accumulator(args),
            None if args.is_distinct => {
                Ok(Box::new(Distinct { totals: self.totals(&args), input, seen: HashSet::new() }))
            }
            None => Ok(Box::new(OneGroup(self.totals(&args)))),
        }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.stock(args.expr_fields[0].data_type()) {
            Some(stock) => stock.create_sliding_accumulator(args),
            None => self.accumulator(args),
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        match self.stock(args.expr_fields[0].data_type()) {
            Some(stock) => stock.groups_accumulator_supported(args),
            None => !args.is_distinct,
        }
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        match self.stock(args.expr_fields[0].data_type()) {
            Some(stock) => stock.create_groups_accumulator(args),
            None => Ok(Box::new(self.totals(&args))),
        }
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// Its sum is `high` times 2¹²⁸ plus `low`. Both are signed, so adding a value of 128 bits seldom touches `high`.
#[derive(Debug, Clone, Copy, Default)]
struct Group {
    low: i128,
    high: i128,
    count: i64,
}

impl Group {
    /// There is none if the sum is past 256 bits.
    #[inline(always)]
    fn add(&mut self, value: i256, count: i64) -> Option<()> {
        let low = value.as_i128();
        let high = value.to_parts().1.checked_add((low < 0).into())?;
        let (sum, wraps) = self.low.overflowing_add(low);
        (self.low, self.count) = (sum, self.count + count);
        if wraps || high != 0 {
            self.high = self.high.checked_add(high)?.checked_add(if wraps { low.signum() } else { 0 })?;
        }
        Some(())
    }

    fn sum(&self) -> i256 {
        i256::from_parts(0, self.high).wrapping_add(i256::from_i128(self.low))
    }
}

#[derive(Debug, Clone)]
struct Totals {
    total: Total,
    state: DataType,
    result: DataType,
    groups: Vec<Group>,
}

fn overflow() -> ArrowError {
    ArrowError::ArithmeticOverflow("a sum is out of range for its type".to_owned())
}

/// Calls `each` with the row and value of all that are valid and pass the filter.
fn for_each(values: &dyn Array, filter: Option<&BooleanArray>, mut each: impl FnMut(usize, i256)) {
    let passing = filter.map(|filter| {
        NullBuffer::new(filter.nulls().map_or(filter.values().clone(), |nulls| filter.values() & nulls.inner()))
    });
    let valid = NullBuffer::union(values.nulls(), passing.as_ref());
    fn visit<T: Copy>(values: &[T], valid: Option<NullBuffer>, mut each: impl FnMut(usize, T)) {
        match valid {
            None => values.iter().enumerate().for_each(|(row, value)| each(row, *value)),
            Some(valid) => valid.valid_indices().for_each(|row| each(row, values[row])),
        }
    }
    match values.data_type() {
        DataType::Int64 => {
            visit(values.as_primitive::<Int64Type>().values(), valid, |row, n| each(row, i256::from_i128(n.into())))
        }
        DataType::Decimal128(..) => {
            visit(values.as_primitive::<Decimal128Type>().values(), valid, |row, n| each(row, i256::from_i128(n)))
        }
        _ => visit(values.as_primitive::<Decimal256Type>().values(), valid, each),
    }
}

impl Totals {
    fn add(
        &mut self,
        values: &dyn Array,
        filter: Option<&BooleanArray>,
        groups: usize,
        place: impl Fn(usize) -> (usize, i64),
    ) -> Result<()> {
        self.groups.resize(groups, Group::default());
        let (all, mut wrapped) = (&mut self.groups[..], false);
        for_each(values, filter, |row, value| {
            let (group, count) = place(row);
            wrapped |= all[group].add(value, count).is_none();
        });
        if wrapped { Err(overflow().into()) } else { Ok(()) }
    }

    /// The usual case, in a loop that has little else to do.
    fn add_narrow(&mut self, values: &[impl Copy + Into<i128>], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize(total, Group::default());
        let all = &mut self.groups[..];
        for (value, group) in values.iter().zip(groups) {
            let group = &mut all[*group];
            match group.low.checked_add((*value).into()) {
                Some(sum) => (group.low, group.count) = (sum, group.count + 1),
                None => group.add(i256::from_i128((*value).into()), 1).ok_or_else(overflow)?,
            }
        }
        Ok(())
    }

    fn arrays(&self, groups: &[Group]) -> [ArrayRef; 2] {
        let sums: Decimal256Array = groups.iter().map(|group| (group.count > 0).then_some(group.sum())).collect();
        [
            Arc::new(sums.with_data_type(self.state.clone())),
            Arc::new(Int64Array::from_iter_values(groups.iter().map(|group| group.count))),
        ]
    }

    fn finish(&self, groups: &[Group]) -> Result<ArrayRef> {
        fn narrow<T: arrow::datatypes::ArrowPrimitiveType>(
            groups: &[Group],
            to: &DataType,
            fit: impl Fn(i256) -> Option<T::Native>,
        ) -> Result<ArrayRef> {
            let sums =
                groups.iter().map(|group| (group.count > 0).then(|| fit(group.sum()).ok_or_else(overflow)).transpose());
            Ok(Arc::new(sums.collect::<Result<arrow::array::PrimitiveArray<T>, _>>()?.with_data_type(to.clone())))
        }
        match self.result {
            _ if self.total.averages => {
                let [sums, counts] = self.arrays(groups);
                Ok(decimal::compute(
                    Operation::Divide,
                    &sums,
                    &convert(&counts, &DataType::Decimal128(19, 0))?,
                    &self.result,
                )?)
            }
            DataType::Int64 => narrow::<Int64Type>(groups, &self.result, |sum| sum.to_i128()?.try_into().ok()),
            DataType::Decimal128(p, _) => {
                narrow::<Decimal128Type>(groups, &self.result, |sum| fits_precision(sum, p).then(|| sum.as_i128()))
            }
            _ => narrow::<Decimal256Type>(groups, &self.result, |sum| fits_precision(sum, 76).then_some(sum)),
        }
    }
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        match values[0].data_type() {
            _ if filter.is_some() || values[0].null_count() > 0 => {}
            DataType::Int64 => return self.add_narrow(values[0].as_primitive::<Int64Type>().values(), groups, total),
            DataType::Decimal128(..) => {
                return self.add_narrow(values[0].as_primitive::<Decimal128Type>().values(), groups, total);
            }
            _ => {}
        }
        self.add(&values[0], filter, total, |row| (groups[row], 1))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let counts = states[1].as_primitive::<Int64Type>();
        self.add(&states[0], None, total, |row| (groups[row], counts.value(row)))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut groups = vec![Group::default(); values[0].len()];
        for_each(&values[0], filter, |row, sum| {
            groups[row].add(sum, 1);
        });
        Ok(self.arrays(&groups).into())
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let groups = emit.take_needed(&mut self.groups);
        Ok(self.arrays(&groups).into())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let groups = emit.take_needed(&mut self.groups);
        self.finish(&groups)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Group>()
    }
}

#[derive(Debug)]
struct OneGroup(Totals);

impl OneGroup {
    fn group(&self) -> Group {
        self.0.groups.first().copied().unwrap_or_default()
    }

    /// `sign` says whether the rows come or go.
    fn add(&mut self, sum: i256, rows: usize, sign: i64) -> Result<()> {
        self.0.groups.resize(1, Group::default());
        Ok(self.0.groups[0].add(sum, sign * i64::try_from(rows).unwrap_or(i64::MAX)).ok_or_else(overflow)?)
    }
}

/// The sum of a batch with no NULL, if it fits 128 bits. Those stay in registers, where 256 do not.
fn narrow_sum(values: &dyn Array) -> Option<i128> {
    match values.data_type() {
        _ if values.null_count() > 0 => None,
        DataType::Int64 => Some(values.as_primitive::<Int64Type>().values().iter().map(|n| i128::from(*n)).sum()),
        DataType::Decimal128(..) => {
            values.as_primitive::<Decimal128Type>().values().iter().try_fold(0, |sum: i128, n| sum.checked_add(*n))
        }
        _ => None,
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        match narrow_sum(&values[0]) {
            Some(sum) => self.add(i256::from_i128(sum), values[0].len(), 1),
            None => self.0.add(&values[0], None, 1, |_| (0, 1)),
        }
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let mut outcome = Ok(());
        for_each(&values[0], None, |_, value| {
            if outcome.is_ok() {
                outcome = self.add(value.wrapping_neg(), 1, -1)
            }
        });
        outcome
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.0.arrays(&[self.group()]).iter().map(|array| ScalarValue::try_from_array(array, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        // A sliding window asks for each row, so the usual sums make no array.
        let group = self.group();
        match (group, &self.0.result) {
            (Group { count: 1.., high: 0, low }, DataType::Int64) if let Ok(sum) = low.try_into() => {
                Ok(ScalarValue::Int64(Some(sum)))
            }
            (Group { count: 1.., high: 0, low }, DataType::Decimal128(p, s))
                if !self.0.total.averages && fits_precision(group.sum(), *p) =>
            {
                Ok(ScalarValue::Decimal128(Some(low), *p, *s))
            }
            _ => ScalarValue::try_from_array(&self.0.finish(&[group])?, 0),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<Group>()
    }
}

#[derive(Debug)]
struct Distinct {
    totals: Totals,
    input: DataType,
    seen: HashSet<ScalarValue>,
}

impl Distinct {
    fn values(&self) -> Vec<ScalarValue> {
        self.seen.iter().cloned().collect()
    }
}

impl Accumulator for Distinct {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        for row in 0..values[0].len() {
            self.seen.insert(ScalarValue::try_from_array(&values[0], row)?);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(&self.values(), &self.input))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut group = OneGroup(self.totals.clone());
        group.update_batch(&[Arc::clone(ScalarValue::new_list_nullable(&self.values(), &self.input).values())])?;
        group.evaluate()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.seen.capacity() * size_of::<ScalarValue>()
    }
}
