//! sqlparser's parser, with the pieces that farjoin's own statements are made of.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use farjoin_connector::Name;
use sqlparser::ast;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::ParserError;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::names::Spellings;
use super::{Options, Path, QueryText, Statement, limits, place, tokens};
use crate::{Error, Reason, Result};

/// Why a statement is not taken.
pub(super) enum Refusal {
    Syntax(ParserError),
    Unsupported(String),
}

impl From<ParserError> for Refusal {
    fn from(error: ParserError) -> Self {
        Self::Syntax(error)
    }
}

pub(super) type Parsed<T> = Result<T, Refusal>;

pub(super) fn unsupported<T>(what: impl std::fmt::Display) -> Parsed<T> {
    Err(Refusal::Unsupported(what.to_string()))
}

pub(super) struct Parser<'a> {
    inner: sqlparser::parser::Parser<'static>,
    text: &'a str,
    pub spellings: Arc<Spellings>,
}

impl Deref for Parser<'_> {
    type Target = sqlparser::parser::Parser<'static>;

    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl DerefMut for Parser<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.inner
    }
}

pub(crate) fn parse(text: &str) -> Result<Statement> {
    if text.len() > limits::MAX_BYTES {
        return Err(limits::too_large("bytes", limits::MAX_BYTES));
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text)
        .tokenize_with_location()
        .map_err(|error| Error::Syntax(error.to_string()))?;
    limits::check(&tokens)?;
    let spellings = Arc::new(Spellings::fold(&mut tokens));
    let inner = sqlparser::parser::Parser::new(&GenericDialect).with_recursion_limit(limits::MAX_NESTING * 4);
    let mut parser = Parser { inner: inner.with_tokens_with_locations(tokens::mended(tokens)?), text, spellings };
    // Any token of a mistyped ATTACH may be a piece of a password.
    let attaches = parser.peek_keyword(Keyword::ATTACH);
    let names_user = matches!(parser.peek_tokens(), [Token::Word(_), Token::Word(word)] if word.keyword == Keyword::USER)
        && !parser.peek_keyword(Keyword::SELECT);
    let parsed = parser.statement().and_then(|statement| {
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token == Token::EOF {
            Ok(statement)
        } else {
            parser.wanted("the end of the statement")
        }
    });
    parsed.map_err(|error| match error {
        _ if attaches => Error::Syntax(
            "expected ATTACH [OR REPLACE | IF NOT EXISTS] 'address' AS name [(option value, …)]".to_owned(),
        ),
        _ if names_user => {
            Error::Syntax("expected CREATE USER or ALTER USER name PASSWORD 'text', or DROP USER name".to_owned())
        }
        Refusal::Unsupported(what) => Error::of(Reason::Unsupported, format!("not supported: {what}")),
        Refusal::Syntax(ParserError::RecursionLimitExceeded) => {
            limits::too_large("levels of nesting", limits::MAX_NESTING)
        }
        Refusal::Syntax(ParserError::ParserError(message) | ParserError::TokenizerError(message)) => {
            match message.split_once(", found: '") {
                Some((expected, _)) if looks_like_address(text) || crate::Script::holds_secret(text) => {
                    Error::Syntax(format!("{expected}, found text in quotes"))
                }
                _ => Error::Syntax(message),
            }
        }
    })
}

/// Whether text may be a connection string, which no message may repeat.
pub(crate) fn looks_like_address(text: &str) -> bool {
    let text = text.to_lowercase();
    text.contains("://") || ["password", "pwd"].iter().any(|key| text.contains(key) && text.contains('='))
}

/// A query that farjoin wrote itself. Its names have no places, by which a user's spellings are looked up.
pub(super) fn template(sql: &str) -> Box<ast::Query> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().expect("it is valid SQL");
    sqlparser::parser::Parser::new(&GenericDialect).with_tokens(tokens).parse_query().expect("it is valid SQL")
}

impl Parser<'_> {
    pub fn wanted<T>(&self, what: &str) -> Parsed<T> {
        Ok(self.expected(what, self.peek_token())?)
    }

    /// Takes these words, in lower case and apart by blanks, if all come next.
    pub fn words(&mut self, words: &str) -> bool {
        let is_next = |(n, wanted): (usize, &str)| matches!(&self.peek_nth_token_ref(n).token, Token::Word(word) if word.quote_style.is_none() && word.value == wanted);
        let found = words.split(' ').enumerate().all(is_next);
        words.split(' ').filter(|_| found).for_each(|_| self.advance_token());
        found
    }

    pub fn expect_words(&mut self, words: &str) -> Parsed<()> {
        if self.words(words) { Ok(()) } else { self.wanted(&words.to_uppercase()) }
    }

    pub fn name(&mut self) -> Parsed<Name> {
        let ident = self.parse_identifier()?;
        Ok(self.spellings.name(&ident))
    }

    pub fn path(&mut self) -> Parsed<Path> {
        let name = self.parse_object_name(false)?;
        Ok(self.spellings.path(&name))
    }

    pub fn text_of(&self, query: Box<ast::Query>) -> QueryText {
        QueryText { query, spellings: Arc::clone(&self.spellings) }
    }

    pub fn query(&mut self) -> Parsed<QueryText> {
        let query = self.parse_query()?;
        Ok(self.text_of(query))
    }

    /// `SELECT * FROM table`.
    pub fn select_all(&self, table: ast::ObjectName) -> QueryText {
        let mut query = template("SELECT * FROM t");
        if let ast::SetExpr::Select(select) = &mut *query.body
            && let ast::TableFactor::Table { name, .. } = &mut select.from[0].relation
        {
            *name = table;
        }
        self.text_of(query)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// What `inside` reads, if a parenthesis comes next.
    pub fn enclosed<T>(&mut self, inside: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        if !self.consume_token(&Token::LParen) {
            return Ok(None);
        }
        let found = inside(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(Some(found))
    }

    /// The very text that `read` takes. Printing a syntax tree can change its constants.
    pub fn written<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, ParserError>) -> Parsed<String> {
        let start = self.peek_token_ref().span.start;
        read(self)?;
        // The parser may have stepped back onto a blank.
        let taken = (0..self.index()).rev().map(|n| self.token_at(n));
        let last = taken.into_iter().find(|token| !matches!(token.token, Token::Whitespace(_) | Token::EOF));
        let [start, end] =
            [start, last.map_or(start, |token| token.span.end)].map(|at| place::offset(self.text, at.line, at.column));
        Ok(self.text.get(start..end).unwrap_or_default().to_owned())
    }

    pub fn string(&mut self) -> Parsed<String> {
        let text = match self.peek_token().token {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text,
            Token::DollarQuotedString(text) => text.value,
            _ => return self.wanted("text in single quotes"),
        };
        self.advance_token();
        Ok(text)
    }

    pub fn value(&mut self) -> Parsed<String> {
        let sign = if self.consume_token(&Token::Minus) { "-" } else { "" };
        let text = match self.peek_token().token {
            Token::Word(word) => word.value,
            Token::Number(number, _) => number,
            _ => return self.string(),
        };
        self.advance_token();
        Ok(format!("{sign}{text}"))
    }

    pub fn options(&mut self) -> Parsed<Options> {
        let option = |parser: &mut Self| {
            let name = parser.parse_identifier()?.value;
            let _ = parser.consume_token(&Token::Eq);
            let alone = matches!(parser.peek_token_ref().token, Token::Comma | Token::RParen);
            Ok((name, if alone { "true".to_owned() } else { parser.value()? }))
        };
        Ok(self.enclosed(|parser| parser.list(option))?.unwrap_or_default())
    }
}

/// Reads `zip varchar, amount decimal(9, 2)`.
pub(crate) fn column_types(text: &str) -> Result<Vec<(Name, arrow::datatypes::DataType)>> {
    let column = |parser: &mut sqlparser::parser::Parser| Ok((parser.parse_identifier()?, parser.parse_data_type()?));
    let parsed = sqlparser::parser::Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
        let columns = parser.parse_comma_separated(column)?;
        parser.expect_token(&Token::EOF).map(|_| columns)
    });
    let columns = parsed
        .map_err(|_| crate::settings::bad_value("types", text, "a list such as 'zip varchar, amount decimal(9, 2)'"))?;
    let column = |(name, data_type): &(ast::Ident, _)| {
        Ok((Spellings::default().name(name), super::provider::declared_type(data_type, "UTC")?))
    };
    columns.iter().map(column).collect()
}
