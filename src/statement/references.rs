//! Finds the tables that a query names, and puts its hints on them.
//!
//! Each is replaced by a number, so that DataFusion is handed a finished plan for it and never
//! looks a name up. Hints are resolved here, in the syntax tree, since aliases repeat across scopes.

use std::ops::Range;

use farjoin_connector::Name;
use sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Ident, ObjectName, Query, Select, TableFactor,
};

use super::names::Spellings;
use super::walk::{Walker, walk};
use crate::settings::{bad_value, switch};
use crate::{Error, Result};

/// Table functions that farjoin resolves itself.
pub(super) const TABLE_FUNCTIONS: [&str; 9] = [
    "read_arrow",
    "read_csv",
    "read_excel",
    "read_json",
    "read_parquet",
    "read_sas",
    "read_tsv",
    "read_xlsx",
    "remote_query",
];

#[derive(Debug)]
pub(crate) enum Target {
    Table(Vec<Name>),
    File(String),
    Function { name: String, arguments: Vec<(Option<String>, Expr)> },
}

#[derive(Debug)]
pub(crate) struct Reference {
    pub target: Target,
    /// The folded name that its columns go by.
    pub alias: String,
    pub large: bool,
    pub with_row_ids: bool,
}

pub(super) fn number_of(name: &ObjectName) -> Option<usize> {
    name.0.first()?.as_ident().filter(|ident| ident.quote_style == Some('['))?.value.parse().ok()
}

pub(crate) fn extract(query: &mut Query, spellings: &Spellings) -> Result<Vec<Reference>> {
    let mut finder = Finder {
        spellings,
        references: Vec::new(),
        queries: Vec::new(),
        hintable: Vec::new(),
        selects: Vec::new(),
        derived: Vec::new(),
        expanded: 0,
    };
    walk(query, &mut finder)?;
    Ok(finder.references)
}

/// An open query, and its common table expressions.
struct Scope {
    names: Vec<String>,
    recursive: bool,
    /// The references in each of those that have been visited.
    defined: Vec<Definition>,
    first_reference: usize,
    expanded_before: usize,
}

#[derive(Clone, Default)]
struct Definition {
    references: Range<usize>,
    /// Its tables, counting those of the definitions that it names.
    expanded: usize,
}

/// Something in a FROM clause that a hint can name.
struct Hintable {
    names: Vec<String>,
    references: Range<usize>,
    depth: usize,
}

struct Finder<'a> {
    spellings: &'a Spellings,
    references: Vec<Reference>,
    queries: Vec<Scope>,
    hintable: Vec<Hintable>,
    /// For each open SELECT, where its part of `hintable` starts.
    selects: Vec<usize>,
    /// For each open item of a FROM clause, its first reference.
    derived: Vec<usize>,
    expanded: usize,
}

impl Finder<'_> {
    fn common_table(&self, name: &str) -> Option<Definition> {
        self.queries.iter().rev().find_map(|scope| {
            let position = scope.names.iter().position(|defined| defined == name)?;
            scope
                .defined
                .get(position)
                .cloned()
                .or((scope.recursive && position == scope.defined.len()).then(Definition::default))
        })
    }

    fn table(&mut self, factor: &mut TableFactor, first: usize) -> Result<()> {
        self.expanded += 1;
        super::limits::check_expanded(self.expanded)?;
        let depth = self.selects.len();
        let (name, alias, args, with_row_ids) = match factor {
            TableFactor::Table { name, alias, args, with_ordinality, .. } => (name, alias, args, *with_ordinality),
            TableFactor::Derived { alias: Some(alias), .. } | TableFactor::NestedJoin { alias: Some(alias), .. } => {
                self.hintable.push(Hintable {
                    names: vec![alias.name.value.clone()],
                    references: first..self.references.len(),
                    depth,
                });
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(last) = name.0.last().and_then(|part| part.as_ident()).cloned() else { return Ok(()) };
        let arguments = args.iter().flat_map(|args| &args.args).map(argument).collect::<Result<Vec<_>>>()?;
        let hint = match &arguments[..] {
            [(Some(option), value)] if name.0.len() > 1 || option == "dblargetable" => Some(sas_hint(option, value)?),
            _ => None,
        };
        let is_call = args.is_some() && hint.is_none();
        let mut own_name = last.value.clone();
        let mut references = first..first + 1;
        let target = match name.0.len() {
            1 if is_call && TABLE_FUNCTIONS.contains(&last.value.as_str()) => {
                Some(Target::Function { name: last.value, arguments })
            }
            _ if is_call => {
                references = 0..0;
                None
            }
            1 if last.quote_style == Some('\'') => {
                let stem = std::path::Path::new(&last.value).file_prefix().and_then(|stem| stem.to_str());
                own_name = Name::fold(stem.unwrap_or("file"));
                Some(Target::File(last.value))
            }
            1 if let Some(defined) = self.common_table(&last.value) => {
                references = defined.references;
                self.expanded += defined.expanded;
                None
            }
            _ => Some(Target::Table(self.spellings.path(name))),
        };
        let written =
            name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect::<Vec<_>>().join(".");
        let alias = alias.as_ref().map_or(own_name.clone(), |alias| alias.name.value.clone());
        if let Some(target) = target {
            *name = ObjectName::from(vec![Ident::with_quote('[', self.references.len().to_string())]);
            references = self.references.len()..self.references.len() + 1;
            self.references.push(Reference { target, alias: alias.clone(), large: false, with_row_ids });
        }
        if hint.is_some() {
            *args = None;
        }
        self.references[references.clone()].iter_mut().for_each(|reference| reference.large |= hint == Some(true));
        self.hintable.push(Hintable { names: vec![alias, own_name, written], references, depth });
        Ok(())
    }

    /// Applies `LARGE(a, b)`. A name means the nearest thing that has it, and an alias before a table.
    fn hint(&mut self, text: &str, first: usize) -> Result<()> {
        for hint in
            text.split_inclusive(')').map(|hint| hint.trim_start_matches(',').trim()).filter(|hint| !hint.is_empty())
        {
            let (kind, names) = hint.split_once('(').unwrap_or((hint, ""));
            if !kind.trim().eq_ignore_ascii_case("large") {
                return Err(Error::unknown("hint", kind.trim(), ["LARGE"]));
            }
            let names = names.strip_suffix(')').filter(|names| !names.trim().is_empty());
            let names =
                names.ok_or_else(|| Error::invalid(format!("the hint {hint} needs a table, as in LARGE(t)")))?;
            let mut quoted = false;
            let separates = |c: char| {
                quoted ^= c == '"';
                !quoted && (c == ',' || c.is_whitespace())
            };
            for name in names.split(separates).filter(|name| !name.is_empty()) {
                let (folded, candidates) = (Name::fold(&name.replace('"', "")), &self.hintable[first..]);
                let rank = |candidate: &Hintable| {
                    Some((candidate.depth, candidate.names.iter().position(|known| *known == folded)?))
                };
                let Some(best) = candidates.iter().filter_map(rank).min() else {
                    let hint = crate::error::suggestion(name, candidates.iter().flat_map(|candidate| &candidate.names));
                    return Err(Error::invalid(format!(
                        "the hint LARGE({name}) names no table or alias of its SELECT{hint}"
                    )));
                };
                for candidate in candidates.iter().filter(|candidate| rank(candidate) == Some(best)) {
                    self.references[candidate.references.clone()]
                        .iter_mut()
                        .for_each(|reference| reference.large = true);
                }
            }
        }
        Ok(())
    }
}

fn argument(argument: &FunctionArg) -> Result<(Option<String>, Expr)> {
    match argument {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            Ok((Some(name.value.clone()), value.clone()))
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(match value {
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if let Expr::Identifier(name) = &**left => {
                (Some(name.value.clone()), (**right).clone())
            }
            _ => (None, value.clone()),
        }),
        other => Err(Error::invalid(format!("a table function cannot take {other}"))),
    }
}

fn sas_hint(option: &str, value: &Expr) -> Result<bool> {
    if option != "dblargetable" {
        return Err(Error::unknown("table option", option, ["dblargetable"]));
    }
    let value = value.to_string();
    switch(value.trim_matches('\'')).map_err(|_| bad_value(option, &value, "yes or no"))
}

impl Walker for Finder<'_> {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        let names =
            query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone()).collect();
        let recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.queries.push(Scope {
            names,
            recursive,
            defined: Vec::new(),
            first_reference: self.references.len(),
            expanded_before: self.expanded,
        });
        Ok(())
    }

    /// The first queries inside another are its common table expressions, in order.
    fn leave_query(&mut self, _: &mut Query) -> Result<()> {
        if let (Some(done), Some(outer)) = (self.queries.pop(), self.queries.last_mut())
            && outer.defined.len() < outer.names.len()
        {
            let expanded = self.expanded - done.expanded_before;
            outer.defined.push(Definition { references: done.first_reference..self.references.len(), expanded });
            self.expanded = done.expanded_before;
        }
        Ok(())
    }

    fn enter_select(&mut self, _: &mut Select) -> Result<()> {
        self.selects.push(self.hintable.len());
        Ok(())
    }

    fn leave_select(&mut self, select: &mut Select) -> Result<()> {
        let first = self.selects.pop().unwrap_or_default();
        let hints = std::mem::take(&mut select.optimizer_hints);
        hints.iter().filter(|hint| hint.prefix.is_empty()).try_for_each(|hint| self.hint(&hint.text, first))
    }

    fn enter_table(&mut self, _: &mut TableFactor) -> Result<()> {
        self.derived.push(self.references.len());
        Ok(())
    }

    fn leave_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let first = self.derived.pop().unwrap_or_default();
        self.table(factor, first)
    }
}
