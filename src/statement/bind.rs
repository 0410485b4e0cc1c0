//! Turns a query into a logical plan: finds its tables, opens its sources, and hands DataFusion the rest.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as EngineResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
    TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, LogicalPlanBuilder, ScalarUDF, TableSource, WindowUDF, cast,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use farjoin_connector::{Name, TableName};
use futures::future::BoxFuture;
use itertools::Itertools;
use sqlparser::ast;

use super::names::Headings;
use super::references::{self, Reference, TABLE_FUNCTIONS, Target};
use super::{Options, QueryText, rewrite};
use crate::catalog::remote::{Origin, RemoteTable};
use crate::catalog::source::Source;
use crate::catalog::{Catalog, Found, system};
use crate::exec::run::Run;
use crate::semantics::SqlTypes;
use crate::{Error, Result, files};

const MAX_VIEW_DEPTH: usize = 32;

/// The values of `$1` and `$name`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parameters {
    pub positional: Vec<ScalarValue>,
    pub named: HashMap<String, ScalarValue>,
}

impl Parameters {
    pub(super) fn get(&self, placeholder: &str) -> Result<ScalarValue> {
        let name = placeholder.trim_start_matches('$');
        let by_position = name.parse::<usize>().ok().and_then(|n| self.positional.get(n.checked_sub(1)?));
        let found = by_position.or_else(|| self.named.get(&Name::fold(name))).cloned();
        found.ok_or_else(|| {
            Error::invalid(format!("{placeholder} has no value{}", crate::error::suggestion(name, self.named.keys())))
        })
    }
}

pub(crate) struct Bound {
    pub plan: LogicalPlan,
    /// The result's columns as they are spelled.
    pub headings: Vec<String>,
}

pub(crate) struct Binder<'a> {
    pub catalog: &'a Catalog,
    pub state: &'a SessionState,
    pub run: &'a Arc<Run>,
    pub parameters: &'a Parameters,
}

/// A query whose references are known by kind, before any source has been asked.
struct Outline {
    text: QueryText,
    tables: Vec<(Reference, Place)>,
}

enum Place {
    Local(Arc<dyn TableProvider>),
    View(Box<Outline>, Vec<String>),
    File(files::Format, String, Options),
    Remote(Arc<Source>, TableName),
    Verbatim(Arc<Source>, String),
}

impl Outline {
    fn sources(&self) -> Vec<Arc<Source>> {
        let of = |(_, place): &(_, Place)| match place {
            Place::Remote(source, _) | Place::Verbatim(source, _) => vec![Arc::clone(source)],
            Place::View(view, _) => view.sources(),
            Place::Local(_) | Place::File(..) => Vec::new(),
        };
        self.tables.iter().flat_map(of).collect()
    }
}

impl Binder<'_> {
    /// `target` gives the types of a bare VALUES list that is to be inserted.
    pub async fn bind(&self, text: QueryText, target: Option<SchemaRef>) -> Result<Bound> {
        let outline = self.outline(text, 0, false, &mut 0)?;
        self.run.choose_sources(outline.sources());
        let bound = self.plan(outline, target).await?;
        self.run.begin().await?;
        Ok(bound)
    }

    fn outline(&self, mut text: QueryText, depth: usize, large: bool, count: &mut usize) -> Result<Outline> {
        if depth > MAX_VIEW_DEPTH {
            return Err(Error::invalid(format!(
                "views are nested more than {MAX_VIEW_DEPTH} deep, or one refers to itself"
            )));
        }
        let place = |mut reference: Reference| {
            reference.large |= large;
            *count += 1;
            super::limits::check_expanded(*count)?;
            let place = match &reference.target {
                Target::File(path) => Place::File(files::Format::of(path)?, path.clone(), Options::new()),
                Target::Function { name, arguments } => self.function(name, arguments)?,
                Target::Table(path) => match self.catalog.find(path)? {
                    Found::Table(table) => Place::Local(table.provider(self.run.settings.threads.get())?),
                    Found::View(view) => Place::View(
                        Box::new(self.outline(view.text.clone(), depth + 1, reference.large, count)?),
                        view.columns.clone(),
                    ),
                    Found::System(name) => {
                        Place::Local(system::table(&name, self.catalog, &self.run.history)?.provider(1)?)
                    }
                    Found::Remote(source, name) => Place::Remote(source, name),
                },
            };
            Ok((reference, place))
        };
        let tables =
            references::extract(&mut text.query, &text.spellings)?.into_iter().map(place).collect::<Result<_>>()?;
        Ok(Outline { text, tables })
    }

    fn function(&self, name: &str, arguments: &[(Option<String>, ast::Expr)]) -> Result<Place> {
        let (mut positional, mut options) = (Vec::new(), Options::new());
        for (option, value) in arguments {
            let not_constant = || Error::invalid(format!("the arguments of {name}() must be constants"));
            let ast::Expr::Value(value) = value else { return Err(not_constant()) };
            let text = match &value.value {
                ast::Value::Placeholder(placeholder) => self.parameters.get(placeholder)?.to_string(),
                other => other.clone().into_string().unwrap_or_else(|| other.to_string()),
            };
            match option {
                Some(option) => options.push((option.clone(), text)),
                None => positional.push(text),
            }
        }
        match (name.strip_prefix("read_"), &positional[..]) {
            (Some(format), [path]) => Ok(Place::File(files::Format::named(format)?, path.clone(), options)),
            (Some(_), _) => {
                Err(Error::invalid(format!("{name}() takes a path, and then options such as name => value")))
            }
            (None, [source, sql]) if options.is_empty() => {
                Ok(Place::Verbatim(self.catalog.source(&Name::unquoted(source))?, sql.clone()))
            }
            (None, _) => {
                Err(Error::invalid("remote_query() takes the name of a source, and a query in that source's SQL"))
            }
        }
    }

    fn plan(&self, outline: Outline, target: Option<SchemaRef>) -> BoxFuture<'_, Result<Bound>> {
        Box::pin(async move {
            let Outline { text: QueryText { mut query, spellings }, tables } = outline;
            let (mut headings, mut relations) = (Headings::default(), Vec::new());
            for (reference, place) in tables {
                let plan = self.relation(&reference, place, &mut headings).await?;
                let name = match &reference.target {
                    Target::Table(path) => match &path.iter().map(|name| Name::fold(&name.text)).collect_vec()[..] {
                        [.., schema, table] => TableReference::partial(schema.as_str(), table.as_str()),
                        _ => TableReference::bare(reference.alias),
                    },
                    _ => TableReference::bare(reference.alias),
                };
                relations.push((plan, name));
            }
            super::using::spell_out(&mut query, &relations)?;
            let values = rewrite::finish(&mut query, &spellings, &mut headings, self.parameters)?;
            let types = values.iter().map(|value| Some(Arc::new(Field::new("", value.data_type(), true))));
            let mut context = PlannerContext::new().with_prepare_param_data_types(types.collect());
            if let (Some(target), ast::SetExpr::Values(_)) = (target, &*query.body) {
                context.set_table_schema(Some(Arc::new(DFSchema::try_from(target)?)));
            }
            let provider = Provider::new(self.state, Arc::clone(&self.run.settings.time_zone), relations);
            let statement = ast::Statement::Query(query);
            let mut plan = SqlToRel::new(&provider).sql_statement_to_plan_with_context(statement, &mut context)?;
            let headings = headings.of(plan.schema());
            if !values.is_empty() {
                plan = plan.with_param_values(values)?;
            }
            Ok(Bound { plan, headings })
        })
    }

    /// A plan for one reference, with its columns under their internal names.
    async fn relation(&self, reference: &Reference, place: Place, headings: &mut Headings) -> Result<LogicalPlan> {
        let scan = |label: String, provider| {
            LogicalPlanBuilder::scan(TableReference::bare(label), provider_as_source(provider), None)?.build()
        };
        let label = match &reference.target {
            Target::Table(path) => path.iter().join("."),
            Target::File(path) => format!("'{path}'"),
            Target::Function { name, .. } => format!("{name}()"),
        };
        let zone = &self.run.settings.time_zone;
        let (reader, origin) = match place {
            Place::Remote(source, name) => {
                let reader = self.run.reader(&source).await?;
                let table = reader.find(&name).await?;
                (reader, Origin::Table(table))
            }
            Place::Verbatim(source, sql) => {
                let reader = self.run.reader(&source).await?;
                let (columns, sql) = reader.describe(&sql).await?;
                (reader, Origin::Verbatim { sql: sql.into(), columns })
            }
            Place::Local(provider) => return conform(scan(label, provider)?, None, reference, headings, zone),
            Place::File(format, path, options) => {
                let provider = files::open(format, &path, &options, self.state).await?;
                return conform(scan(format!("'{path}'"), provider)?, None, reference, headings, zone);
            }
            Place::View(view, columns) => {
                let mut view = self.plan(*view, None).await?;
                view.headings.iter_mut().zip(columns).for_each(|(heading, column)| *heading = column);
                return conform(view.plan, Some(view.headings), reference, headings, zone);
            }
        };
        let spelled = origin
            .columns()
            .iter()
            .map(|column| Field::new(&column.name, in_zone(&column.data_type, zone), column.nullable));
        let spelled = Schema::new(spelled.collect_vec());
        let names = headings.add_table(&reference.alias, spelled.fields());
        let schema = Schema::new(
            spelled
                .fields()
                .iter()
                .zip(names)
                .map(|(field, name)| field.as_ref().clone().with_name(name))
                .collect_vec(),
        );
        Ok(scan(label, Arc::new(RemoteTable { reader, origin, schema: Arc::new(schema), large: reference.large }))?)
    }
}

/// Instants are shown and taken apart in the session's zone, wherever they came from.
fn in_zone(data_type: &DataType, zone: &Arc<str>) -> DataType {
    match data_type {
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(Arc::clone(zone))),
        other => other.clone(),
    }
}

fn conform(
    plan: LogicalPlan,
    spellings: Option<Vec<String>>,
    reference: &Reference,
    headings: &mut Headings,
    zone: &Arc<str>,
) -> Result<LogicalPlan> {
    let fields = plan.schema().fields();
    let spelled = match spellings {
        Some(spellings) => {
            fields.iter().zip(spellings).map(|(field, name)| field.as_ref().clone().with_name(name)).collect()
        }
        None => fields.clone(),
    };
    let mut changed = false;
    let columns =
        plan.schema().iter().zip(headings.add_table(&reference.alias, &spelled)).map(|((table, field), name)| {
            let (column, data_type) = (Expr::from((table, field)), in_zone(field.data_type(), zone));
            changed |= *field.name() != name || *field.data_type() != data_type;
            if *field.data_type() == data_type { column.alias(name) } else { cast(column, data_type).alias(name) }
        });
    let columns = columns.collect_vec();
    Ok(if changed { LogicalPlanBuilder::from(plan).project(columns)?.build()? } else { plan })
}

/// The Arrow type for a SQL type.
pub(crate) fn declared_type(data_type: &ast::DataType, zone: &str) -> Result<DataType> {
    let mut config = datafusion::prelude::SessionConfig::new();
    crate::semantics::configure(&mut config, zone);
    let state = datafusion::execution::SessionStateBuilder::new().with_config(config).build();
    let column = ast::ColumnDef { name: "column".into(), data_type: data_type.clone(), options: Vec::new() };
    let schema = SqlToRel::new(&Provider::new(&state, zone.into(), Vec::new())).build_schema(vec![column])?;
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
        if let ast::TableFactor::Table { name, alias, sample, version, .. } = &factor
            && let Some((plan, name)) = references::number_of(name).and_then(|number| self.0.get(number))
        {
            if sample.is_some() || version.is_some() {
                return datafusion::common::not_impl_err!("TABLESAMPLE and AS OF");
            }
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
