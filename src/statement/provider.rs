//! Hands DataFusion's SQL planner a query whose tables are plans already.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
    TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use itertools::Itertools;
use sqlparser::ast;

use super::Parameters;
use super::names::Headings;
use super::references::{self, TABLE_FUNCTIONS};
use super::{QueryText, qualifiers, rewrite};
use crate::semantics::SqlTypes;
use crate::{Error, Result};

pub(crate) struct Planned {
    pub plan: LogicalPlan,
    /// The result's columns as they are spelled.
    pub headings: Vec<String>,
    /// The types that it wants of positional parameters, if any was given as a bare NULL.
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub parameter_types: Vec<(usize, DataType)>,
}

pub(crate) struct Planning<'a> {
    pub state: &'a SessionState,
    pub parameters: &'a Parameters,
    pub headings: Headings,
    /// A plan and a name for each of the query's references.
    pub relations: Vec<(LogicalPlan, TableReference)>,
}

impl Planning<'_> {
    /// `target` gives the types of a bare VALUES list.
    pub fn finish(mut self, text: QueryText, target: Option<SchemaRef>) -> Result<Planned> {
        let QueryText { mut query, spellings } = text;
        qualifiers::of_wildcards(&mut query, &self.relations)?;
        super::using::spell_out(&mut query, &self.relations)?;
        let target = target.filter(|_| matches!(*query.body, ast::SetExpr::Values(_)));
        let (names, values) =
            rewrite::finish(&mut query, &spellings, &mut self.headings, self.parameters, target.is_some())?;
        qualifiers::of_outer_columns(&mut query, &self.relations)?;
        let types = values.iter().map(|value| Some(Arc::new(Field::new("", value.data_type(), true))));
        let mut context = PlannerContext::new().with_prepare_param_data_types(types.collect());
        if let Some(target) = target {
            context.set_table_schema(Some(Arc::new(DFSchema::try_from(target)?)));
        }
        let zone = self.state.config_options().execution.time_zone.as_deref().unwrap_or_default();
        let provider = Provider::new(self.state, zone.into(), self.relations);
        let plan =
            SqlToRel::new(&provider).sql_statement_to_plan_with_context(ast::Statement::Query(query), &mut context)?;
        let headings = self.headings.of(plan.schema());
        let is_untyped = values.iter().any(|value| value.data_type().is_null());
        let wanted = if is_untyped { super::infer::parameter_types(&plan, values.len())? } else { Vec::new() };
        let numbered =
            |(name, wanted): (&String, Option<_>)| name.get(1..)?.parse::<usize>().ok()?.checked_sub(1).zip(wanted);
        let parameter_types = names.iter().zip(wanted).filter_map(numbered).collect();
        let plan = if values.is_empty() { plan } else { plan.with_param_values(values)? };
        Ok(Planned { plan, headings, parameter_types })
    }
}

/// The Arrow type for a SQL type.
pub(crate) fn declared_type(data_type: &ast::DataType, zone: &str) -> Result<DataType> {
    static STATE: LazyLock<SessionState> = LazyLock::new(|| {
        let mut config = datafusion::prelude::SessionConfig::new();
        crate::semantics::configure(&mut config, "UTC");
        SessionStateBuilder::new().with_config(config).build()
    });
    let column = ast::ColumnDef { name: "column".into(), data_type: data_type.clone(), options: Vec::new() };
    let schema = SqlToRel::new(&Provider::new(&STATE, zone.into(), Vec::new())).build_schema(vec![column])?;
    Ok(schema.field(0).data_type().clone())
}

#[derive(Debug)]
struct Relations(Vec<(LogicalPlan, TableReference)>);

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        factor: ast::TableFactor,
        _: &mut dyn RelationPlannerContext,
    ) -> EngineResult<RelationPlanning> {
        if let ast::TableFactor::Table { name, alias, .. } = &factor
            && let Some((plan, name)) = references::number_of(name).and_then(|number| self.0.get(number))
        {
            let plan = if alias.is_some() {
                plan.clone()
            } else {
                LogicalPlanBuilder::from(plan.clone()).alias(name.clone())?.build()?
            };
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))));
        }
        Ok(RelationPlanning::Original(Box::new(factor)))
    }
}

/// What DataFusion's SQL planner asks of a session.
struct Provider<'a> {
    state: &'a SessionState,
    relations: [Arc<dyn RelationPlanner>; 1],
    types: Arc<SqlTypes>,
}

impl<'a> Provider<'a> {
    fn new(state: &'a SessionState, time_zone: Arc<str>, relations: Vec<(LogicalPlan, TableReference)>) -> Self {
        let types = Arc::new(SqlTypes { time_zone });
        Self { state, relations: [Arc::new(Relations(relations))], types }
    }
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> EngineResult<Arc<dyn TableSource>> {
        Err(Error::unknown("table", name.table(), [""; 0]).into())
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> EngineResult<Arc<dyn TableSource>> {
        let functions = self.state.table_functions();
        let known = || functions.keys().map(String::as_str).chain(TABLE_FUNCTIONS);
        let function = functions.get(name).ok_or_else(|| Error::unknown("table function", name, known()))?;
        let simplifier = ExprSimplifier::new(SimplifyContext::default());
        let constant = |arg| simplifier.simplify(simplifier.coerce(arg, &DFSchema::empty())?);
        let args: Vec<Expr> = args.into_iter().map(constant).try_collect()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&args, self.state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> EngineResult<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relations
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(self.types.clone())
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        let function = self.state.scalar_functions().get(name)?;
        Some(function.inner().with_updated_config(self.options()).map_or_else(|| Arc::clone(function), Arc::new))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.state.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
