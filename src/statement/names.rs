//! Names match in any letter case.
//!
//! Every name in a statement and every column of a table is folded to lower case before DataFusion
//! sees it, and the spelling returns in the result. Columns of one table that differ only in case
//! are not folded: they go by their spelling in double quotes, which only a quoted name reaches.

use std::collections::{HashMap, HashSet};

use arrow::datatypes::Fields;
use datafusion::common::{DFSchema, TableReference};
use farjoin_connector::Name;
use itertools::Itertools;
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::spelling::clashing_name;

/// The names of a statement that folding changed, by their place in the text.
#[derive(Debug, Default)]
pub(crate) struct Spellings(HashMap<Location, String>);

impl Spellings {
    pub(super) fn fold(tokens: &mut [TokenWithSpan]) -> Self {
        let mut spellings = HashMap::new();
        for token in tokens {
            if let Token::Word(word) = &mut token.token {
                let folded = Name::fold(&word.value);
                if folded != word.value {
                    spellings.insert(token.span.start, std::mem::replace(&mut word.value, folded));
                }
            }
        }
        Self(spellings)
    }

    pub fn name(&self, ident: &Ident) -> Name {
        Name {
            text: self.0.get(&ident.span.start).unwrap_or(&ident.value).clone(),
            quoted: ident.quote_style.is_some(),
        }
    }

    pub fn path(&self, name: &ObjectName) -> Vec<Name> {
        name.0.iter().filter_map(|part| part.as_ident()).map(|ident| self.name(ident)).collect()
    }
}

/// The names under which DataFusion knows columns that are spelled like this.
pub(crate) fn internal_names<'a>(spellings: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let variants = spellings.clone().unique().counts_by(Name::fold);
    let mut taken = HashSet::new();
    let internal = |spelling: &str| {
        let folded = Name::fold(spelling);
        let mut name = if variants[&folded] > 1 { clashing_name(spelling) } else { folded };
        while !taken.insert(name.clone()) {
            name.push_str(":1");
        }
        name
    };
    spellings.map(internal).collect()
}

/// How a statement's result should spell its columns.
#[derive(Debug, Default)]
pub(crate) struct Headings {
    /// By the table's alias and the column's internal name.
    columns: HashMap<(String, String), String>,
    /// The first table's spelling of each, for a column that came through a subquery.
    any_table: HashMap<String, String>,
    aliases: HashMap<String, String>,
}

impl Headings {
    /// Notes a table's columns, and returns their internal names.
    pub fn add_table(&mut self, alias: &str, fields: &Fields) -> Vec<String> {
        let names = internal_names(fields.iter().map(|field| field.name().as_str()));
        for (name, field) in names.iter().zip(fields) {
            self.columns.insert((alias.to_owned(), name.clone()), field.name().clone());
            self.any_table.entry(name.clone()).or_insert_with(|| field.name().clone());
        }
        names
    }

    /// Notes an alias. Outer queries come later, and win.
    pub(super) fn add_alias(&mut self, name: &str, spelling: String) {
        self.aliases.insert(name.to_owned(), spelling);
    }

    /// The internal name that a quoted name means, if it is the spelling of a clashing column.
    pub(super) fn clash(&self, table: Option<&str>, spelling: &str) -> Option<String> {
        let name = clashing_name(spelling);
        let folds_in = |table: &str| self.columns.contains_key(&(table.to_owned(), Name::fold(spelling)));
        let known = self.any_table.contains_key(&name) || self.aliases.contains_key(&name);
        (known && !table.is_some_and(folds_in)).then_some(name)
    }

    pub(super) fn of(&self, schema: &DFSchema) -> Vec<String> {
        let heading = |table: Option<&TableReference>, name: &String| {
            let own = table.and_then(|table| self.columns.get(&(table.table().to_owned(), name.clone())));
            own.or(self.aliases.get(name)).or(self.any_table.get(name)).unwrap_or(name).clone()
        };
        schema.iter().map(|(table, field)| heading(table, field.name())).collect()
    }
}
