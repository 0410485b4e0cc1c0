//! The grammar of statements, by their first words.

use farjoin_connector::Secret;
use itertools::Itertools;
use sqlparser::ast;

use super::Kind;
use super::parser::{Parsed, Parser, unsupported};
use super::{Existing, Statement, Step, Subscribe, Tables};

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Parsed<Statement> {
        Ok(if self.words("attach") {
            let replace = self.words("or replace");
            self.words("database");
            let existing = Existing::new(self.words("if not exists"), replace);
            let address = Secret::new(self.string()?);
            self.expect_words("as")?;
            Statement::Attach { address, name: self.name()?, options: self.options()?, existing }
        } else if self.words("detach") {
            self.words("database");
            self.drop(Kind::Source)?
        } else if self.words("set") {
            self.set()?
        } else if self.words("reset") {
            Statement::Set { name: self.setting_name()?, value: None, local: false }
        } else if self.words("show") {
            self.show()?
        } else if self.words("copy") {
            self.copy()?
        } else if let Some(step) = self.transaction_step()? {
            Statement::Transaction(step)
        } else if self.words("checkpoint") {
            Statement::Checkpoint
        } else if let Some(command) = self.client_command()? {
            Statement::Client(command)
        } else if let Some(statement) = self.user()? {
            statement
        } else if let Some(statement) = self.subscription()? {
            statement
        } else if let Some(statement) = self.definition()? {
            statement
        } else {
            let statement = self.parse_statement()?;
            self.standard(statement)?
        })
    }

    fn standard(&self, statement: ast::Statement) -> Parsed<Statement> {
        match statement {
            ast::Statement::Query(query) => Ok(Statement::Query(self.text_of(query))),
            ast::Statement::ExplainTable { table_name, .. } => Ok(Statement::Describe(self.select_all(table_name))),
            ast::Statement::Insert(insert) => self.insert(insert),
            ast::Statement::Update(update) => self.update(update),
            ast::Statement::Delete(delete) => self.delete(delete),
            ast::Statement::Explain { describe_alias, mut analyze, mut verbose, statement, options, .. } => {
                for option in options.into_iter().flatten() {
                    let on = option.arg.is_none_or(|value| crate::settings::switch(&value.to_string()) == Ok(true));
                    match option.name.value.as_str() {
                        "analyze" => analyze = on,
                        "verbose" => verbose = on,
                        other => {
                            return unsupported(format!("the EXPLAIN option {other}; it takes ANALYZE and VERBOSE"));
                        }
                    }
                }
                let query = match *statement {
                    ast::Statement::Query(query) => self.text_of(query),
                    ast::Statement::CreateTable(ast::CreateTable { query: Some(query), .. })
                    | ast::Statement::Insert(ast::Insert { source: Some(query), .. })
                        if !analyze =>
                    {
                        self.text_of(query)
                    }
                    _ => {
                        return unsupported("this EXPLAIN; to analyze an INSERT or CREATE TABLE, give it their SELECT");
                    }
                };
                Ok(match describe_alias {
                    ast::DescribeAlias::Explain => Statement::Explain { query, analyze, verbose },
                    _ => Statement::Describe(query),
                })
            }
            other => unsupported(
                other.to_string().split(' ').take_while(|word| word.chars().all(|c| c.is_ascii_uppercase())).join(" "),
            ),
        }
    }

    fn show(&mut self) -> Parsed<Statement> {
        let from = |parser: &mut Self| parser.words("from") || parser.words("in");
        Ok(if self.words("tables") || self.words("all tables") {
            Statement::ShowTables { from: if from(self) { self.path()? } else { Vec::new() } }
        } else if self.words("schemas") {
            Statement::ShowSchemas { from: from(self).then(|| self.name()).transpose()? }
        } else if self.words("all") {
            Statement::Show(None)
        } else {
            Statement::Show(Some(self.setting_name()?))
        })
    }

    fn subscription(&mut self) -> Parsed<Option<Statement>> {
        let (name, action) = if self.words("create subscription") {
            let (existing, name) = (Existing::new(self.words("if not exists"), false), self.name()?);
            let source = self.expect_words("from").and_then(|()| self.name())?;
            let tables = match self.words("publication") {
                true => Tables::Publication(self.name()?),
                false if self.words("for table") => Tables::Listed(self.list(Self::path)?),
                false => return self.wanted("FOR TABLE or PUBLICATION"),
            };
            (name, Subscribe::Create { source, tables, existing })
        } else if self.words("sync subscription") {
            (self.name()?, Subscribe::Sync)
        } else if self.words("drop subscription") {
            let (if_exists, name) = (self.words("if exists"), self.name()?);
            (name, Subscribe::Drop { if_exists, cascade: self.words("cascade"), force: self.words("force") })
        } else if self.words("alter subscription") {
            let name = self.name()?;
            let action =
                match ["enable", "disable", "add table", "drop table"].into_iter().find(|words| self.words(words)) {
                    Some("add table") => Subscribe::Add(self.list(Self::path)?),
                    Some("drop table") => Subscribe::Remove(self.list(Self::path)?),
                    Some(switch) => Subscribe::Enable(switch == "enable"),
                    None => return self.wanted("ADD TABLE, DROP TABLE, ENABLE or DISABLE"),
                };
            (name, action)
        } else {
            return Ok(None);
        };
        Ok(Some(Statement::Subscription(name, action)))
    }

    fn transaction_step(&mut self) -> Parsed<Option<Step>> {
        let mut step = |words: &[&str]| {
            let found = words.iter().any(|words| self.words(words));
            let _ = found && (self.words("transaction") || self.words("work"));
            found
        };
        let savepoint = |parser: &mut Self| {
            parser.words("savepoint");
            parser.parse_identifier().map(|name| name.value)
        };
        Ok(Some(if step(&["begin", "start transaction"]) {
            Step::Begin { read_only: self.transaction_modes()? }
        } else if step(&["commit", "end"]) {
            Step::Commit
        } else if step(&["rollback", "abort"]) {
            if self.words("to") { Step::RollbackTo(savepoint(self)?) } else { Step::Rollback }
        } else if self.words("savepoint") {
            Step::Savepoint(savepoint(self)?)
        } else if self.words("release") {
            Step::Release(savepoint(self)?)
        } else {
            return Ok(None);
        }))
    }
}
