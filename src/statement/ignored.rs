//! Refuses what the parser takes and DataFusion would pass over in silence.

use sqlparser::ast::{Function, FunctionArguments, GroupByExpr, Select, TableFactor};

use crate::{Error, Reason, Result};

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    let found = clauses.iter().find(|(is_there, _)| *is_there);
    found.map_or(Ok(()), |(_, clause)| Err(Error::of(Reason::Unsupported, format!("not supported: {clause}"))))
}

pub(super) fn in_select(select: &Select) -> Result<()> {
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
    refuse([
        (select.into.is_some(), "SELECT … INTO; write CREATE TABLE … AS SELECT"),
        (!modifiers.is_empty(), "GROUP BY … WITH; write GROUP BY ROLLUP (…) or CUBE (…)"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY; write WITH RECURSIVE"),
        (select.exclude.is_some(), "EXCLUDE anywhere but after *"),
    ])
}

pub(super) fn in_table(table: &TableFactor) -> Result<()> {
    const ORDINALITY: &str = "WITH ORDINALITY";
    match table {
        TableFactor::Table { args, with_ordinality, partitions, sample, version, .. } => refuse([
            (args.is_some() && *with_ordinality, ORDINALITY),
            (!partitions.is_empty(), "PARTITION after a table's name; filter by its keys"),
            (sample.is_some(), "TABLESAMPLE"),
            (version.is_some(), "AS OF"),
        ]),
        TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
        TableFactor::Function { with_ordinality, .. } => refuse([(*with_ordinality, ORDINALITY)]),
        _ => Ok(()),
    }
}

pub(super) fn in_call(call: &Function) -> Result<()> {
    refuse([(call.parameters != FunctionArguments::None, "a second list of arguments")])
}
