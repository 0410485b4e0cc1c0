//! From text to statements: farjoin's own commands, and SQL with its names folded.

pub(crate) mod bind;
mod limits;
pub(crate) mod names;
mod references;
mod rewrite;
pub(crate) mod script;
mod using;

use std::sync::Arc;

use farjoin_connector::{Name, Secret};
use sqlparser::ast;
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use crate::{Error, Result};
use names::Spellings;

/// Options as `(name, value)`, where a name alone stands for `true`.
pub(crate) type Options = Vec<(String, String)>;

pub(crate) enum Statement {
    Attach {
        address: Secret,
        name: Name,
        options: Options,
        existing: Existing,
    },
    Detach {
        name: Name,
        if_exists: bool,
    },
    /// Without a value, the setting returns to its default.
    Set {
        name: String,
        value: Option<String>,
    },
    /// Without a name, all settings.
    Show(Option<String>),
    ShowTables {
        from: Vec<Name>,
    },
    Copy {
        query: Box<ast::Query>,
        path: String,
        options: Options,
    },
    Sql(Box<ast::Statement>),
}

/// What to do about something that already has the name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Existing {
    Refuse,
    Keep,
    Replace,
}

impl Existing {
    pub fn new(if_not_exists: bool, or_replace: bool) -> Self {
        if or_replace {
            Self::Replace
        } else if if_not_exists {
            Self::Keep
        } else {
            Self::Refuse
        }
    }
}

/// A query, and how its names were typed.
#[derive(Debug, Clone)]
pub(crate) struct QueryText {
    pub query: Box<ast::Query>,
    pub spellings: Arc<Spellings>,
}

pub(crate) fn parse(text: &str) -> Result<(Statement, Arc<Spellings>)> {
    if text.len() > limits::MAX_BYTES {
        return Err(limits::too_large("bytes", limits::MAX_BYTES));
    }
    let mut tokens = Tokenizer::new(&GenericDialect, text)
        .tokenize_with_location()
        .map_err(|error| Error::Syntax(error.to_string()))?;
    limits::check(&tokens)?;
    check_hints(&tokens)?;
    let spellings = Arc::new(Spellings::fold(&mut tokens));
    // Any token of a mistyped ATTACH may be a piece of a password.
    let holds_address =
        tokens.iter().any(|token| matches!(&token.token, Token::SingleQuotedString(text) if looks_like_address(text)));
    let mut parser =
        Parser::new(&GenericDialect).with_recursion_limit(limits::MAX_NESTING * 4).with_tokens_with_locations(tokens);
    let attaches = parser.peek_keyword(Keyword::ATTACH);
    let parsed = statement(&mut parser, &spellings).and_then(|statement| {
        while parser.consume_token(&Token::SemiColon) {}
        match parser.peek_token() {
            end if end.token == Token::EOF => Ok(statement),
            other => parser.expected("the end of the statement", other),
        }
    });
    parsed.map(|statement| (statement, spellings)).map_err(|error| match error {
        _ if attaches => Error::Syntax(
            "expected ATTACH [OR REPLACE | IF NOT EXISTS] 'address' AS name [(option value, …)]".to_owned(),
        ),
        ParserError::RecursionLimitExceeded => limits::too_large("levels of nesting", limits::MAX_NESTING),
        ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
            match message.split_once(", found: '") {
                Some((expected, _)) if holds_address => Error::Syntax(format!("{expected}, found text in quotes")),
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

/// The parser would pass over a hint in any other place as a comment.
fn check_hints(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut after_select = false;
    for token in tokens {
        match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(text)) if text.starts_with('+') && !after_select => {
                return Err(Error::Syntax(format!("the hint /*{text}*/ must come right after SELECT")));
            }
            Token::Whitespace(_) => {}
            other => after_select = matches!(other, Token::Word(word) if word.keyword == Keyword::SELECT),
        }
    }
    Ok(())
}

fn statement(parser: &mut Parser, spellings: &Spellings) -> Result<Statement, ParserError> {
    use Keyword::*;
    let name = |parser: &mut Parser| parser.parse_identifier().map(|ident| spellings.name(&ident));
    Ok(match parser.parse_one_of_keywords(&[ATTACH, DETACH, SET, RESET, SHOW, COPY]) {
        Some(ATTACH) => {
            let replace = parser.parse_keywords(&[OR, REPLACE]);
            let _ = parser.parse_keyword(DATABASE);
            let existing = Existing::new(parser.parse_keywords(&[IF, NOT, EXISTS]), replace);
            let address = Secret::new(string(parser)?);
            parser.expect_keyword_is(AS)?;
            Statement::Attach { address, name: name(parser)?, options: options(parser)?, existing }
        }
        Some(DETACH) => {
            let _ = parser.parse_keyword(DATABASE);
            Statement::Detach { if_exists: parser.parse_keywords(&[IF, EXISTS]), name: name(parser)? }
        }
        Some(SET) => {
            let _ = parser.parse_keyword(SESSION);
            let name = setting_name(parser)?;
            if !(parser.consume_token(&Token::Eq) || parser.parse_keyword(TO) || name == "time_zone") {
                return parser.expected("= or TO", parser.peek_token());
            }
            Statement::Set { name, value: if parser.parse_keyword(DEFAULT) { None } else { Some(value(parser)?) } }
        }
        Some(RESET) => Statement::Set { name: setting_name(parser)?, value: None },
        Some(SHOW) if parser.parse_keyword(ALL) => Statement::Show(None),
        Some(SHOW) if parser.parse_keyword(TABLES) => {
            let from =
                parser.parse_one_of_keywords(&[FROM, IN]).map(|_| parser.parse_multipart_identifier()).transpose()?;
            Statement::ShowTables { from: from.unwrap_or_default().iter().map(|ident| spellings.name(ident)).collect() }
        }
        Some(SHOW) => Statement::Show(Some(setting_name(parser)?)),
        Some(_copy) => {
            let query = if parser.consume_token(&Token::LParen) {
                let query = parser.parse_query()?;
                parser.expect_token(&Token::RParen).map(|_| query)?
            } else {
                select_all(parser.parse_object_name(false)?)
            };
            parser.expect_keyword_is(TO)?;
            let path = string(parser)?;
            let _ = parser.parse_keyword(WITH);
            Statement::Copy { query, path, options: options(parser)? }
        }
        None => Statement::Sql(Box::new(parser.parse_statement()?)),
    })
}

/// `SELECT * FROM table`.
pub(crate) fn select_all(table: ast::ObjectName) -> Box<ast::Query> {
    let query =
        Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t").and_then(|mut parser| parser.parse_query());
    let mut query = query.expect("it is valid SQL");
    let _ = ast::visit_relations_mut(&mut query, |name| {
        name.clone_from(&table);
        std::ops::ControlFlow::<()>::Continue(())
    });
    query
}

fn setting_name(parser: &mut Parser) -> Result<String, ParserError> {
    if parser.parse_keywords(&[Keyword::TIME, Keyword::ZONE]) {
        Ok("time_zone".to_owned())
    } else {
        Ok(parser.parse_identifier()?.value)
    }
}

fn string(parser: &mut Parser) -> Result<String, ParserError> {
    let token = parser.next_token();
    match token.token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => Ok(text),
        Token::DollarQuotedString(text) => Ok(text.value),
        _ => parser.expected("text in single quotes", token),
    }
}

fn value(parser: &mut Parser) -> Result<String, ParserError> {
    let sign = if parser.consume_token(&Token::Minus) { "-" } else { "" };
    let text = match parser.peek_token().token {
        Token::Word(word) => word.value,
        Token::Number(number, _) => number,
        _ => return string(parser),
    };
    parser.advance_token();
    Ok(format!("{sign}{text}"))
}

fn options(parser: &mut Parser) -> Result<Options, ParserError> {
    if !parser.consume_token(&Token::LParen) {
        return Ok(Options::new());
    }
    let options = parser.parse_comma_separated(|parser| {
        let name = parser.parse_identifier()?.value;
        let _ = parser.consume_token(&Token::Eq);
        let alone = matches!(parser.peek_token().token, Token::Comma | Token::RParen);
        Ok((name, if alone { "true".to_owned() } else { value(parser)? }))
    })?;
    parser.expect_token(&Token::RParen).map(|_| options)
}

/// Reads `zip varchar, amount decimal(9, 2)`.
pub(crate) fn column_types(text: &str) -> Result<Vec<(Name, arrow::datatypes::DataType)>> {
    let column = |parser: &mut Parser| Ok((parser.parse_identifier()?, parser.parse_data_type()?));
    let parsed = Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut parser| {
        let columns = parser.parse_comma_separated(column)?;
        parser.expect_token(&Token::EOF).map(|_| columns)
    });
    let columns = parsed
        .map_err(|_| crate::settings::bad_value("types", text, "a list such as 'zip varchar, amount decimal(9, 2)'"))?;
    let column = |(name, data_type): &(ast::Ident, _)| {
        Ok((Spellings::default().name(name), bind::declared_type(data_type, "UTC")?))
    };
    columns.iter().map(column).collect()
}
