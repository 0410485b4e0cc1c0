//! Turns a query into a logical plan: finds its tables, opens its sources, and hands DataFusion the rest.

use std::sync::Arc;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use farjoin_connector::{Name, TableName};
use futures::future::BoxFuture;
use itertools::Itertools;
use sqlparser::ast;

use crate::access::Access;
use crate::catalog::source::Source;
use crate::catalog::{self, Catalog, Key, Kind, Object, Role, system};
use crate::run::Run;
use crate::run::remote::{Origin, RemoteTable, Unscanned};
use crate::semantics::floats::one_nan;
use crate::semantics::in_zone;
use crate::statement::names::{Headings, internal_names};
use crate::statement::provider::{Planned, Planning};
use crate::statement::references::{self, Reference, Target};
use crate::statement::{Options, Parameters, QueryText, expression, limits};
use crate::store::Table;
use crate::store::provider::StoredTable;
use crate::{Error, Result, files};

const MAX_VIEW_DEPTH: usize = 32;

pub(crate) struct Bound {
    pub query: Planned,
    /// The tables, views and sources that it names itself.
    pub needs: Vec<Key>,
    /// The SQL of every view that it reads.
    pub views: Vec<String>,
}

pub(crate) struct Binder<'a> {
    pub catalog: &'a Catalog,
    pub state: &'a SessionState,
    pub run: &'a Arc<Run>,
    pub parameters: &'a Parameters,
    pub access: &'a Access,
}

/// A query whose references are known by kind, before any source has been asked.
struct Outline {
    text: QueryText,
    tables: Vec<(Reference, Place)>,
}

enum Place {
    Stored(Key, Arc<Table>),
    View(Key, Box<Outline>, Vec<String>),
    System(String),
    File(files::Format, String, Options),
    Remote(Arc<Source>, TableName),
    Verbatim(Arc<Source>, String),
}

/// What a statement comes to, with its views written out.
#[derive(Default)]
struct Reach {
    tables: usize,
    sources: Vec<Arc<Source>>,
    views: Vec<String>,
}

impl Place {
    fn key(&self) -> Option<Key> {
        match self {
            Self::Stored(key, _) | Self::View(key, ..) => Some(key.clone()),
            Self::Remote(source, _) | Self::Verbatim(source, _) => Some(Key::top(&source.name)),
            Self::System(_) | Self::File(..) => None,
        }
    }
}

impl Binder<'_> {
    /// `target` gives the types of a bare VALUES list that is to be inserted.
    pub async fn bind(&self, text: QueryText, target: Option<SchemaRef>) -> Result<Bound> {
        let mut reach = Reach::default();
        let outline = self.outline(text, 0, false, &mut reach)?;
        let needs = outline.tables.iter().filter_map(|(_, place)| place.key()).sorted().dedup().collect();
        self.run.choose_sources(reach.sources);
        let query = self.plan(outline, target).await?;
        self.run.begin().await?;
        Ok(Bound { query, needs, views: reach.views })
    }

    /// A shared view shows every user what admin put in it.
    fn access_in(&self, view: &Key) -> &Access {
        if view.is_temp() { self.access } else { &Access::Admin }
    }

    fn outline(&self, mut text: QueryText, depth: usize, large: bool, reach: &mut Reach) -> Result<Outline> {
        if depth > MAX_VIEW_DEPTH {
            return Err(Error::invalid(format!(
                "views are nested more than {MAX_VIEW_DEPTH} deep, or one refers to itself"
            )));
        }
        let place = |mut reference: Reference| {
            reference.large |= large;
            reach.tables += 1;
            limits::check_expanded(reach.tables)?;
            let place = match &reference.target {
                Target::File(path) => Place::File(files::Format::of(path)?, path.clone(), Options::new()),
                Target::Function { name, arguments } => self.function(name, arguments)?,
                Target::Table(path) => match self.catalog.locate(path)? {
                    catalog::Place::Local(key) => self.local(key, depth, reference.large, reach)?,
                    catalog::Place::System(name) => Place::System(name),
                    catalog::Place::Remote(source, name) => Place::Remote(source, name),
                },
            };
            match place {
                Place::File(..) => self.access.allows("read the server's files")?,
                Place::Verbatim(..) => self.access.allows("pass SQL through to a source")?,
                _ => {}
            }
            if let Place::Remote(source, _) | Place::Verbatim(source, _) = &place {
                reach.sources.push(Arc::clone(source));
            }
            Ok((reference, place))
        };
        let tables =
            references::extract(&mut text.query, &text.spellings)?.into_iter().map(place).collect::<Result<_>>()?;
        Ok(Outline { text, tables })
    }

    fn local(&self, key: Key, depth: usize, large: bool, reach: &mut Reach) -> Result<Place> {
        match self.catalog.get(&key) {
            Some(Object::Table(_, Role::Subscribed(replica))) if let Err(error) = replica.check_readable(&key) => {
                Err(error)
            }
            Some(Object::Table(table, _)) => Ok(Place::Stored(key, Arc::clone(table))),
            Some(Object::View(view)) => {
                // A shared view means the same in every session.
                let catalog = &if key.is_temp() { self.catalog.clone() } else { self.catalog.split().0 };
                reach.views.push(format!("{:?} {}", view.columns, view.sql));
                let outline = Binder { catalog, access: self.access_in(&key), ..*self }.outline(
                    QueryText::parse(&view.sql)?,
                    depth + 1,
                    large,
                    reach,
                )?;
                Ok(Place::View(key, Box::new(outline), view.columns.clone()))
            }
            _ => Err(self.catalog.missing(Kind::Table, &key)),
        }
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
                Ok(Place::Verbatim(self.catalog.source(source)?, sql.clone()))
            }
            (None, _) => {
                Err(Error::invalid("remote_query() takes the name of a source, and a query in that source's SQL"))
            }
        }
    }

    fn plan(&self, outline: Outline, target: Option<SchemaRef>) -> BoxFuture<'_, Result<Planned>> {
        Box::pin(async move {
            let Outline { text, tables } = outline;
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
            Planning { state: self.state, parameters: self.parameters, headings, relations }.finish(text, target)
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
                if table.entry.is_internal() {
                    self.access.allows("read a source's own catalog")?;
                }
                (reader, Origin::Table(table))
            }
            Place::Verbatim(source, sql) => {
                let reader = self.run.reader(&source).await?;
                let (columns, sql) = reader.describe(&sql).await?;
                (reader, Origin::Verbatim { sql: sql.into(), columns })
            }
            Place::Stored(_, table) => {
                headings.add_table(&reference.alias, table.schema().fields());
                return Ok(scan(label, stored(table, self.state, reference.with_row_ids)?)?);
            }
            Place::System(name) => {
                let (schema, batches) = system::table(&name, self.catalog, &self.run.handles.history).await?;
                let batches = if self.access.is_reader() {
                    batches.iter().map(system::without_errors).try_collect()?
                } else {
                    batches
                };
                return conform(
                    scan(label, Arc::new(MemTable::try_new(schema, vec![batches])?))?,
                    None,
                    reference,
                    headings,
                    zone,
                );
            }
            Place::File(format, path, options) => {
                let provider = files::open(format, &path, &options, self.state, self.run).await?;
                limits::check_width(provider.schema().fields().len())?;
                return conform(with_one_nan(scan(format!("'{path}'"), provider)?)?, None, reference, headings, zone);
            }
            Place::View(key, view, columns) => {
                let Planned { plan, headings: mut spelled, .. } =
                    Binder { access: self.access_in(&key), ..*self }.plan(*view, None).await?;
                spelled.iter_mut().zip(columns).for_each(|(heading, column)| *heading = column);
                return conform(plan, Some(spelled), reference, headings, zone);
            }
        };
        let spelled =
            origin.columns().iter().map(|column| Field::new(&column.name, column.data_type.clone(), column.nullable));
        let spelled: Fields = spelled.collect();
        headings.add_table(&reference.alias, &spelled);
        let schema = Arc::new(Schema::new(internal(&spelled, zone)));
        Ok(scan(label, Arc::new(Unscanned { schema, table: RemoteTable { reader, origin, large: reference.large } }))?)
    }
}

/// Columns under their internal names, with instants in the session's zone.
fn internal(spelled: &Fields, zone: &Arc<str>) -> Vec<Field> {
    let names = internal_names(spelled.iter().map(|field| field.name().as_str()));
    spelled
        .iter()
        .zip(names)
        .map(|(field, name)| Field::new(name, in_zone(field.data_type(), zone), field.is_nullable()))
        .collect()
}

pub(crate) fn stored(table: Arc<Table>, state: &SessionState, with_row_ids: bool) -> Result<Arc<dyn TableProvider>> {
    let zone = state.config_options().execution.time_zone.as_deref().unwrap_or_default().into();
    let (keys, fields) = (expression::keys(&table.layout, state)?, internal(table.schema().fields(), &zone));
    Ok(Arc::new(StoredTable::new(table, keys, fields, with_row_ids)))
}

/// This also keeps a filter from trusting a Parquet file's least and greatest float, which leave NaN out.
fn with_one_nan(file: LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
    if !file.schema().fields().iter().any(|field| field.data_type().is_floating()) {
        return Ok(file);
    }
    let column = |(table, field): (Option<&TableReference>, &Arc<Field>)| {
        one_nan(Expr::from((table, field)), field.data_type()).alias_qualified(table.cloned(), field.name())
    };
    let columns = file.schema().iter().map(column).collect_vec();
    LogicalPlanBuilder::from(file).project(columns)?.build()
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
