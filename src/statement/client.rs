//! The grammar of the statements on a connection: settings, users, cursors and COPY.

use farjoin_connector::Secret;
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use super::parser::{Parsed, Parser, unsupported};
use super::{ClientCommand, Options, Statement, Step, UserChange};

impl Parser<'_> {
    pub(super) fn setting_name(&mut self) -> Parsed<String> {
        let spelled_out = [
            ("time zone", "time_zone"),
            ("transaction isolation level", "transaction_isolation"),
            ("names", "client_encoding"),
        ];
        match spelled_out.into_iter().find(|(words, _)| self.words(words)) {
            Some((_, name)) => Ok(name.to_owned()),
            None => Ok(self.parse_identifier()?.value),
        }
    }

    /// Whether the transaction is to be read-only, if that is said.
    pub(super) fn transaction_modes(&mut self) -> Parsed<Option<bool>> {
        let modes = self.parse_transaction_modes()?;
        if modes.contains(&ast::TransactionMode::IsolationLevel(ast::TransactionIsolationLevel::Serializable)) {
            return unsupported("SERIALIZABLE; every transaction is REPEATABLE READ");
        }
        let _ = self.words("deferrable") || self.words("not deferrable");
        Ok(modes.iter().find_map(|mode| match mode {
            ast::TransactionMode::AccessMode(access) => Some(*access == ast::TransactionAccessMode::ReadOnly),
            ast::TransactionMode::IsolationLevel(_) => None,
        }))
    }

    pub(super) fn set(&mut self) -> Parsed<Statement> {
        let is_default = self.words("session characteristics as");
        if self.words("transaction") {
            return Ok(match self.transaction_modes()? {
                Some(on) if is_default => Statement::Set {
                    name: "default_transaction_read_only".to_owned(),
                    value: Some(on.to_string()),
                    local: false,
                },
                read_only => Statement::Transaction(Step::Set { read_only }),
            });
        }
        let (local, name) = (!self.words("session") && self.words("local"), self.setting_name()?);
        if !(self.consume_token(&Token::Eq) || self.words("to") || name == "time_zone" || name == "client_encoding") {
            return self.wanted("= or TO");
        }
        let value = if self.words("default") { None } else { Some(self.list(Self::value)?.join(", ")) };
        Ok(Statement::Set { name, value, local })
    }

    /// Also as they were written before they had parentheses, such as `CSV HEADER`.
    fn copy_options(&mut self) -> Parsed<Options> {
        self.words("with");
        let mut options = self.options()?;
        while let Some(word) =
            ["binary", "csv", "header", "delimiter", "null"].into_iter().find(|word| self.words(word))
        {
            self.words("as");
            options.push(match word {
                "binary" | "csv" => ("format".to_owned(), word.to_owned()),
                "header" => (word.to_owned(), "true".to_owned()),
                _ => (word.to_owned(), self.string()?),
            });
        }
        Ok(options)
    }

    pub(super) fn copy(&mut self) -> Parsed<Statement> {
        let query = match self.enclosed(Self::query)? {
            Some(query) => query,
            None => {
                let table = self.parse_object_name(false)?;
                let columns =
                    self.enclosed(|parser| parser.list(|parser| Ok(parser.parse_identifier()?)))?.unwrap_or_default();
                if self.words("from stdin") {
                    let (path, columns) =
                        (self.spellings.path(&table), columns.iter().map(|name| self.spellings.name(name)));
                    return Ok(Statement::Client(ClientCommand::CopyIn {
                        path,
                        columns: columns.collect(),
                        options: self.copy_options()?,
                    }));
                } else if self.words("from") {
                    return unsupported("COPY … FROM a file; write INSERT INTO table SELECT * FROM 'file'");
                }
                let mut all = self.select_all(table);
                if let (ast::SetExpr::Select(select), false) = (&mut *all.query.body, columns.is_empty()) {
                    select.projection =
                        columns.into_iter().map(ast::Expr::Identifier).map(ast::SelectItem::UnnamedExpr).collect();
                }
                all
            }
        };
        self.expect_words("to")?;
        let path = if self.words("stdout") { None } else { Some(self.string()?) };
        Ok(Statement::Copy { query, path, options: self.copy_options()? })
    }

    pub(super) fn user(&mut self) -> Parsed<Option<Statement>> {
        let Some(verb) = ["create", "alter", "drop"].into_iter().find(|verb| self.words(&format!("{verb} user")))
        else {
            return Ok(None);
        };
        let (if_exists, name) = (verb == "drop" && self.words("if exists"), self.name()?);
        let mut password = || {
            let _ = (self.words("with"), self.words("encrypted"));
            self.expect_words("password").and_then(|()| self.string()).map(Secret::new)
        };
        let change = match verb {
            "create" => UserChange::Create(password()?),
            "alter" => UserChange::Password(password()?),
            _ => UserChange::Drop { if_exists },
        };
        Ok(Some(Statement::User(name, change)))
    }

    fn name_or_all(&mut self) -> Parsed<Option<String>> {
        Ok(if self.words("all") { None } else { Some(self.cursor_name()?) })
    }

    /// As the protocol would name it, where letter case counts.
    fn cursor_name(&mut self) -> Parsed<String> {
        self.name().map(|name| if name.quoted { name.text } else { name.text.to_lowercase() })
    }

    pub(super) fn client_command(&mut self) -> Parsed<Option<ClientCommand>> {
        Ok(Some(if self.words("declare") {
            let name = self.cursor_name()?;
            let binary = self.words("binary");
            let _ = (self.words("insensitive"), self.words("no scroll"));
            self.expect_words("cursor")?;
            let held = !self.words("without hold") && self.words("with hold");
            self.expect_words("for")?;
            ClientCommand::Declare { name, binary, held, sql: self.written(|parser| parser.parse_query())? }
        } else if self.words("fetch") {
            let _ = self.words("forward") || self.words("next");
            let rows = match self.peek_token().token {
                Token::Number(..) => usize::try_from(self.parse_literal_uint()?).unwrap_or(usize::MAX),
                _ if self.words("all") => usize::MAX,
                _ => 1,
            };
            let _ = self.words("from") || self.words("in");
            ClientCommand::Fetch { name: self.cursor_name()?, rows }
        } else if self.words("close") {
            ClientCommand::Close(self.name_or_all()?)
        } else if self.words("deallocate") {
            self.words("prepare");
            ClientCommand::Deallocate(self.name_or_all()?)
        } else if self.words("discard all") {
            ClientCommand::Discard
        } else {
            return Ok(None);
        }))
    }
}
