//! The grammar of the statements that make, change and remove tables and views.

use sqlparser::ast::ColumnOption;
use sqlparser::tokenizer::Token;

use super::Kind;
use super::parser::{Parsed, Parser, unsupported};
use super::{Alteration, Creation, Existing, NewColumn, NewTable, NewView, Refresh, RefreshMode, Statement};
use crate::store::SortKey;

const KINDS: [(&str, Kind); 4] = [
    ("table", Kind::Table),
    ("view", Kind::View),
    ("materialized view", Kind::MaterializedView),
    ("schema", Kind::Schema),
];

impl Parser<'_> {
    fn kind(&mut self) -> Parsed<Kind> {
        let found = KINDS.into_iter().find(|(words, _)| self.words(words));
        found.map_or_else(|| self.wanted("TABLE, VIEW, MATERIALIZED VIEW or SCHEMA"), |(_, kind)| Ok(kind))
    }

    pub(super) fn definition(&mut self) -> Parsed<Option<Statement>> {
        let explain = self.words("explain refresh");
        Ok(Some(if explain || self.words("refresh") {
            self.refresh(explain)?
        } else if self.words("create index") {
            Statement::CreateIndex(self.spellings.clone().path(&self.parse_create_index(false)?.table_name))
        } else if self.words("create unique") {
            return unsupported("UNIQUE; the only constraint is NOT NULL");
        } else if self.words("create") {
            self.create()?
        } else if self.words("drop") {
            let kind = self.kind()?;
            self.drop(kind)?
        } else if self.words("alter") {
            self.alter()?
        } else if self.words("truncate") {
            self.words("table");
            Statement::Truncate(self.list(Self::path)?)
        } else {
            return Ok(None);
        }))
    }

    pub(super) fn drop(&mut self, kind: Kind) -> Parsed<Statement> {
        let (if_exists, paths) = (self.words("if exists"), self.list(Self::path)?);
        Ok(Statement::Drop { kind, paths, if_exists, cascade: !self.words("restrict") && self.words("cascade") })
    }

    fn alter(&mut self) -> Parsed<Statement> {
        let (kind, if_exists, path) = (self.kind()?, self.words("if exists"), self.path()?);
        let actions =
            [("rename to", Alteration::Rename), ("swap with", Alteration::Swap), ("promote as", Alteration::Promote)];
        match actions.into_iter().find(|(words, _)| kind != Kind::Schema && self.words(words)) {
            Some((_, action)) => Ok(Statement::Alter { kind, path, if_exists, action, other: self.path()? }),
            None => {
                unsupported("an ALTER other than RENAME TO, SWAP WITH or PROMOTE AS; use CREATE OR REPLACE TABLE … AS")
            }
        }
    }

    /// A list after these words, with or without parentheses.
    fn clause<T>(&mut self, words: &str, item: impl Fn(&mut Self) -> Parsed<T> + Copy) -> Parsed<Vec<T>> {
        if !self.words(words) {
            return Ok(Vec::new());
        }
        self.enclosed(|parser| parser.list(item))?.map_or_else(|| self.list(item), Ok)
    }

    fn sort_key(&mut self) -> Parsed<SortKey> {
        let sql = self.written(|parser| parser.parse_expr())?;
        let descending = !self.words("asc") && self.words("desc");
        let nulls_first = self.words("nulls first") || (!self.words("nulls last") && descending);
        Ok(SortKey { sql, descending, nulls_first })
    }

    /// The parser's own list would take a column named `index` or `key` for MySQL's constraint.
    fn column(&mut self) -> Parsed<NewColumn> {
        let refuse = |constraint: String| unsupported(format!("{constraint}; the only constraint is NOT NULL"));
        if let Some(words) =
            ["primary key", "foreign key", "unique", "check", "constraint"].into_iter().find(|words| self.words(words))
        {
            return refuse(words.to_uppercase());
        }
        let column = self.parse_column_def()?;
        let options = || column.options.iter().map(|option| &option.option);
        if let Some(option) = options().find(|option| !matches!(option, ColumnOption::Null | ColumnOption::NotNull)) {
            return refuse(option.to_string());
        }
        let nullable = options().all(|option| *option != ColumnOption::NotNull);
        Ok(NewColumn { name: self.spellings.name(&column.name).text, nullable, data_type: column.data_type })
    }

    fn create(&mut self) -> Parsed<Statement> {
        let (replace, temp) = (self.words("or replace"), self.words("temp") || self.words("temporary"));
        let kind = self.kind()?;
        let existing = Existing::new(self.words("if not exists"), replace);
        if kind == Kind::Schema {
            let existing = if existing == Existing::Replace { Existing::Keep } else { existing };
            return Ok(Statement::CreateSchema { name: self.name()?, existing });
        }
        let (path, mut like, mut columns, mut names) = (self.path()?, None, Vec::new(), Vec::new());
        if kind != Kind::Table {
            names = self.enclosed(|parser| parser.list(|parser| Ok(parser.name()?.text)))?.unwrap_or_default();
        } else if self.words("like") {
            like = Some(self.path()?);
        } else if matches!(&self.peek_nth_token_ref(1).token, Token::Word(word) if word.value == "like" && word.quote_style.is_none())
        {
            like = self.enclosed(|parser| parser.expect_words("like").and_then(|()| parser.path()))?;
        } else {
            columns = self.enclosed(|parser| parser.list(Self::column))?.unwrap_or_default();
        }
        let (mut partition_by, mut order_by) = (Vec::new(), Vec::new());
        if kind != Kind::View {
            partition_by = self.clause("partition by", |parser| parser.written(|parser| parser.parse_expr()))?;
            order_by = self.clause("order by", Self::sort_key)?;
        }
        let creation = Creation { path, existing, temp, partition_by, order_by };
        if kind != Kind::Table {
            self.expect_words("as")?;
            let (sql, materialized) = (self.written(|parser| parser.parse_query())?, kind == Kind::MaterializedView);
            return Ok(Statement::CreateView(Box::new(NewView { creation, materialized, columns: names, sql })));
        }
        let query = self.words("as").then(|| self.query()).transpose()?;
        if query.is_none() && like.is_none() && columns.is_empty() {
            return self.wanted("a list of columns, or AS and a query");
        }
        Ok(Statement::CreateTable(Box::new(NewTable { creation, columns, like, query })))
    }

    fn refresh(&mut self, explain: bool) -> Parsed<Statement> {
        self.expect_words("materialized view")?;
        // No refresh ever blocks a reader.
        self.words("concurrently");
        let path = self.path()?;
        let mode = if self.words("where") {
            RefreshMode::Where(self.written(|parser| parser.parse_expr())?)
        } else if self.words("prune using") {
            RefreshMode::Using(self.enclosed(Self::query)?.map_or_else(|| self.wanted("a query in parentheses"), Ok)?)
        } else if self.words("prune") {
            RefreshMode::Prune
        } else {
            RefreshMode::Complete
        };
        Ok(Statement::Refresh(Refresh { path, mode, cascade: self.words("cascade"), explain }))
    }
}
