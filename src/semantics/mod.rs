//! What SQL means here, wherever that differs from stock DataFusion.
//!
//! Arithmetic is exact or an error, `0.1` is a decimal, and timestamps are microseconds. All of it
//! is put in place once, in the session's state, so local and remote data follow the same rules.

pub(crate) mod arithmetic;
mod bags;
pub(crate) mod cast;
mod coercion;
mod decimal;
pub(crate) mod floats;
mod function;
mod groups;
pub(crate) mod guards;
pub(crate) mod joins;
pub(crate) mod library;
pub(crate) mod lists;
pub(crate) mod once;
pub(crate) mod optimizer;
pub(crate) mod order;
mod projections;
pub(crate) mod ranges;
mod rebuild;
mod spans;
mod subquery;
mod temporal;
pub(crate) mod text;
pub(crate) mod total;
mod types;
mod uniqueness;
mod unknown_order;
mod unnest;

use std::sync::Arc;

use datafusion::execution::{SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;

pub use types::type_name;
pub(crate) use types::{SqlTypes, in_zone, without_dictionaries};

pub(crate) fn configure(config: &mut SessionConfig, time_zone: &str) {
    let options = config.options_mut();
    options.execution.time_zone = Some(time_zone.to_owned());
    options.sql_parser.parse_float_as_decimal = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    options.execution.parquet.schema_force_view_types = false;
    // A Parquet file's least and greatest values leave NaN out, and would be carried through casts that change their order.
    options.execution.collect_statistics = false;
    // A count that a source computes is never NULL, though its column could be.
    options.execution.skip_physical_aggregate_schema_check = true;
    // A subquery's ORDER BY with no LIMIT is kept, as people expect of `SELECT * FROM (… ORDER BY …)`.
    options.sql_parser.enable_subquery_sort_elimination = false;
}

pub(crate) fn install(builder: SessionStateBuilder) -> SessionStateBuilder {
    let mut planners: Vec<Arc<dyn ExprPlanner>> = vec![Arc::new(arithmetic::Operators)];
    planners.extend(SessionStateDefaults::default_expr_planners());
    let mut aggregates = SessionStateDefaults::default_aggregate_functions();
    aggregates.extend([total::Total::SUM, total::Total::AVERAGE].map(total::Total::function));
    aggregates.extend(library::aggregates());
    let mut scalars = SessionStateDefaults::default_scalar_functions();
    scalars.extend([temporal::date_trunc(), cast::written(), text::uuid()]);
    scalars.extend(library::scalars());
    // That rule can move a projection below a filter that has one of its own, and so pick other columns.
    let physical = PhysicalOptimizer::new().rules.into_iter().filter(|rule| rule.name() != "ProjectionPushdown");
    builder
        .with_physical_optimizer_rules(
            [Arc::new(unknown_order::HideOrderFromWindows) as _].into_iter().chain(physical).collect(),
        )
        .with_expr_planners(planners)
        .with_aggregate_functions(aggregates)
        .with_scalar_functions(scalars)
        .with_analyzer_rules(vec![
            Arc::new(ResolveGroupingFunction::new()),
            Arc::new(coercion::Coercion),
            Arc::new(unnest::ForgetUniqueness),
            Arc::new(once::ShareWithTables),
            Arc::new(order::KeepOrder),
            Arc::new(groups::MendGroups),
            Arc::new(bags::CountCopies),
            Arc::new(subquery::FlattenSubqueries),
            Arc::new(subquery::ThreeValuedIn),
            Arc::new(subquery::NameCorrelatedColumns),
        ])
}
