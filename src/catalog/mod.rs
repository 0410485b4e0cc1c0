//! What names mean: local tables and views in schemas, attached sources, and the system tables.

pub(crate) mod local;
pub(crate) mod remote;
pub(crate) mod source;
pub(crate) mod system;

use std::collections::BTreeMap;
use std::sync::Arc;

use farjoin_connector::{Name, TableName};
use itertools::Itertools;

use crate::error::suggestion;
use crate::statement::{Existing, QueryText};
use crate::{Error, Result};
use local::LocalTable;
use source::Source;

const DEFAULT_SCHEMA: &str = "main";
const SYSTEM_SCHEMA: &str = "system";

#[derive(Debug)]
pub(crate) struct View {
    pub text: QueryText,
    /// The names given to its first columns.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) enum Object {
    Table(Arc<LocalTable>),
    View(Arc<View>),
}

impl Object {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Table(_) => "table",
            Self::View(_) => "view",
        }
    }
}

pub(crate) enum Found {
    Table(Arc<LocalTable>),
    View(Arc<View>),
    System(String),
    Remote(Arc<Source>, TableName),
}

/// Objects by their folded names, each with its spelling.
type Schema = BTreeMap<String, (String, Object)>;

/// One version of a database's catalog. A statement reads the version that it began with.
#[derive(Debug, Clone)]
pub(crate) struct Catalog {
    schemas: BTreeMap<String, Schema>,
    sources: BTreeMap<String, Arc<Source>>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { schemas: [(DEFAULT_SCHEMA.to_owned(), Schema::new())].into(), sources: BTreeMap::new() }
    }
}

impl Catalog {
    pub fn find(&self, path: &[Name]) -> Result<Found> {
        let first = path.first().map(|name| Name::fold(&name.text)).unwrap_or_default();
        match (path, self.sources.get(&first).cloned()) {
            ([_, table], Some(source)) => {
                return Ok(Found::Remote(source, TableName { schema: None, table: table.clone() }));
            }
            ([_, schema, table], Some(source)) => {
                return Ok(Found::Remote(source, TableName { schema: Some(schema.clone()), table: table.clone() }));
            }
            ([_, table], None) if first == SYSTEM_SCHEMA => return Ok(Found::System(Name::fold(&table.text))),
            _ => {}
        }
        match self.get(path)? {
            Some(Object::Table(table)) => Ok(Found::Table(table)),
            Some(Object::View(view)) => Ok(Found::View(view)),
            None => Err(self.missing("table", path)),
        }
    }

    /// The folded schema and name of a local object.
    fn locate(&self, path: &[Name]) -> Result<(String, String)> {
        let folded = path.iter().map(|name| Name::fold(&name.text)).collect_vec();
        match &folded[..] {
            [name] => Ok((DEFAULT_SCHEMA.to_owned(), name.clone())),
            [schema, name] if self.schemas.contains_key(schema) => Ok((schema.clone(), name.clone())),
            [first, _] | [first, _, _] if self.sources.contains_key(first) => {
                Err(Error::invalid(format!("source \"{first}\" is read-only: farjoin has no READ_WRITE sources")))
            }
            [first, _] if first == SYSTEM_SCHEMA => Err(Error::invalid("the system tables are read-only")),
            [first, ..] if folded.len() <= 3 && !self.schemas.contains_key(first) => {
                let known = self.sources.keys().chain(self.schemas.keys()).map(String::as_str);
                Err(Error::unknown("source or schema", &path[0].text, known.chain([SYSTEM_SCHEMA])))
            }
            _ => Err(Error::invalid(format!("the name {} has too many parts", path.iter().join(".")))),
        }
    }

    pub fn get(&self, path: &[Name]) -> Result<Option<Object>> {
        let (schema, name) = self.locate(path)?;
        Ok(self.schemas[&schema].get(&name).map(|(_, object)| object.clone()))
    }

    pub fn missing(&self, kind: &str, path: &[Name]) -> Error {
        let known = self.objects().map(|(schema, name, _)| {
            if path.len() == 1 && schema == DEFAULT_SCHEMA { name.to_owned() } else { format!("{schema}.{name}") }
        });
        let name = path.iter().join(".");
        let mut hint = suggestion(&name, known);
        if let ([_], true, Some(source)) = (path, hint.is_empty(), self.sources.keys().next()) {
            hint = format!("; a source's table is written {source}.{name}");
        }
        Error::invalid(format!("there is no {kind} \"{name}\"{hint}"))
    }

    /// Every local object, with its schema and name.
    pub fn objects(&self) -> impl Iterator<Item = (&str, &str, &Object)> {
        self.schemas.iter().flat_map(|(schema, objects)| {
            objects.values().map(move |(name, object)| (schema.as_str(), name.as_str(), object))
        })
    }

    /// Whether a statement that creates this object has anything to do.
    pub fn admits(&self, path: &[Name], kind: &str, existing: Existing) -> Result<bool> {
        match (self.get(path)?, existing) {
            (None, _) => Ok(true),
            (Some(_), Existing::Keep) => Ok(false),
            (Some(old), Existing::Replace) if old.kind() == kind => Ok(true),
            (Some(old), _) => {
                Err(Error::invalid(format!("{} \"{}\" already exists", old.kind(), path.iter().join("."))))
            }
        }
    }

    pub fn put(&mut self, path: &[Name], object: Object, existing: Existing) -> Result<()> {
        if let (true, Some(spelling)) = (self.admits(path, object.kind(), existing)?, path.last()) {
            let (schema, name) = self.locate(path)?;
            self.schemas.entry(schema).or_default().insert(name, (spelling.text.clone(), object));
        }
        Ok(())
    }

    pub fn table_mut(&mut self, path: &[Name]) -> Result<&mut Arc<LocalTable>> {
        let ((schema, name), missing) = (self.locate(path)?, self.missing("table", path));
        match self.schemas.entry(schema).or_default().get_mut(&name) {
            Some((_, Object::Table(table))) => Ok(table),
            _ => Err(missing),
        }
    }

    pub fn remove(&mut self, path: &[Name], kind: &str, if_exists: bool) -> Result<()> {
        let (schema, name) = self.locate(path)?;
        match self.get(path)? {
            Some(object) if object.kind() == kind => _ = self.schemas.entry(schema).or_default().remove(&name),
            Some(object) => return Err(Error::invalid(format!("\"{name}\" is a {}, not a {kind}", object.kind()))),
            None if if_exists => {}
            None => return Err(self.missing(kind, path)),
        }
        Ok(())
    }

    pub fn has_schema(&self, name: &Name) -> bool {
        self.schemas.contains_key(&Name::fold(&name.text))
    }

    fn check_free(&self, name: &str) -> Result<()> {
        match name {
            _ if self.sources.contains_key(name) => Err(Error::invalid(format!("source \"{name}\" already exists"))),
            _ if self.schemas.contains_key(name) || name == SYSTEM_SCHEMA => {
                Err(Error::invalid(format!("schema \"{name}\" already exists")))
            }
            _ => Ok(()),
        }
    }

    pub fn create_schema(&mut self, name: &Name, if_not_exists: bool) -> Result<()> {
        if !(if_not_exists && self.has_schema(name)) {
            self.check_free(&Name::fold(&name.text))?;
            self.schemas.insert(Name::fold(&name.text), Schema::new());
        }
        Ok(())
    }

    pub fn drop_schema(&mut self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        let name = Name::fold(&name.text);
        match self.schemas.get(&name) {
            _ if name == DEFAULT_SCHEMA => return Err(Error::invalid("the default schema cannot be dropped")),
            Some(objects) if objects.is_empty() || cascade => _ = self.schemas.remove(&name),
            Some(_) => {
                return Err(Error::invalid(format!("schema \"{name}\" is not empty; add CASCADE to drop all in it")));
            }
            None if if_exists => {}
            None => return Err(Error::unknown("schema", &name, self.schemas.keys())),
        }
        Ok(())
    }

    pub fn source(&self, name: &Name) -> Result<Arc<Source>> {
        self.sources.get(&Name::fold(&name.text)).cloned().ok_or_else(|| match &name.text {
            text if crate::statement::looks_like_address(text) => {
                Error::invalid("a source goes by the name that ATTACH gave it")
            }
            text => Error::unknown("source", text, self.sources.keys()),
        })
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.values()
    }

    pub fn attach(&mut self, source: Source, existing: Existing) -> Result<()> {
        let name = Name::fold(&source.name);
        match existing {
            Existing::Keep if self.sources.contains_key(&name) => return Ok(()),
            Existing::Replace => _ = self.sources.remove(&name),
            _ => {}
        }
        self.check_free(&name)?;
        self.sources.insert(name, Arc::new(source));
        Ok(())
    }

    pub fn detach(&mut self, name: &Name, if_exists: bool) -> Result<()> {
        match self.sources.remove(&Name::fold(&name.text)) {
            None if !if_exists => self.source(name).map(drop),
            _ => Ok(()),
        }
    }
}
