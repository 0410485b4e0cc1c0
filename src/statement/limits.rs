//! Refuses SQL that is too large or too deep, before anything recursive is built from it.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::{Error, Reason, Result};

pub(crate) const MAX_BYTES: usize = 16 << 20;
/// Most parentheses, brackets and CASEs around one place.
pub(super) const MAX_NESTING: usize = 64;
/// Most operators in a row, as in `a OR b OR c`, those of enclosing expressions included.
const MAX_CHAIN: usize = 1000;
/// Most SELECTs and joins in a statement.
const MAX_RELATIONS: usize = 500;

/// Most tables once every view and WITH table is written out in each place that names it.
const MAX_EXPANDED: usize = 2000;

pub(crate) fn check_expanded(tables: usize) -> Result<()> {
    if tables > MAX_EXPANDED {
        Err(too_large("tables, counting those in views and WITH at each use", MAX_EXPANDED))
    } else {
        Ok(())
    }
}

/// As many as a workbook can have. Planning takes time by the square of their number.
const MAX_COLUMNS: usize = 16_384;

pub(crate) fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS { Err(too_large("columns in a file", MAX_COLUMNS)) } else { Ok(()) }
}

pub(super) fn too_large(what: &str, limit: usize) -> Error {
    Error::of(Reason::Limit, format!("the statement is past the limit of {limit} {what}"))
}

pub(crate) fn check(tokens: &[TokenWithSpan]) -> Result<()> {
    /// An open parenthesis: the operators since its last comma, and the deepest expression that it has held.
    #[derive(Default)]
    struct Level {
        chain: usize,
        deepest_inner: usize,
        deepest: usize,
    }
    let mut levels = vec![Level::default()];
    let (mut relations, mut froms) = (0, 0);
    for token in tokens {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { Keyword::NoKeyword };
        let open = levels.len();
        let Some(level) = levels.last_mut() else { break };
        match (&token.token, keyword) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) | (_, Keyword::CASE) => {
                level.chain += usize::from(token.token == Token::LBracket);
                levels.push(Level::default());
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, Keyword::END) if open > 1 => {
                let depth = level.deepest;
                levels.pop();
                levels[open - 2].deepest_inner = levels[open - 2].deepest_inner.max(depth);
            }
            (Token::Comma, _) | (_, Keyword::WHEN | Keyword::FROM | Keyword::WHERE) => {
                froms += usize::from(keyword == Keyword::FROM);
                (level.chain, level.deepest_inner) = (0, 0)
            }
            (_, Keyword::SELECT | Keyword::JOIN | Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT) => {
                relations += usize::from(matches!(keyword, Keyword::SELECT | Keyword::JOIN));
                level.chain += 1;
            }
            (_, Keyword::VALUES) => relations += 1,
            (Token::Word(_), _) => level.chain += usize::from(is_operator(keyword)),
            (Token::Whitespace(_) | Token::Number(..) | Token::SingleQuotedString(_) | Token::Period, _) => {}
            // Arithmetic is planned as nested functions, at a cost that grows with the square of their depth.
            (Token::Plus | Token::Minus | Token::Mul | Token::Div | Token::Mod, _) => level.chain += 4,
            _ => level.chain += 1,
        }
        let Some(level) = levels.last_mut() else { break };
        level.deepest = level.deepest.max(level.chain + level.deepest_inner);
        if level.deepest > MAX_CHAIN {
            return Err(too_large("operators in one expression; use IN or a table for a long list", MAX_CHAIN));
        } else if levels.len() > MAX_NESTING {
            return Err(too_large("levels of nesting", MAX_NESTING));
        } else if relations > MAX_RELATIONS || froms > 4 * MAX_RELATIONS {
            return Err(too_large("SELECTs and joins", MAX_RELATIONS));
        }
    }
    Ok(())
}

fn is_operator(keyword: Keyword) -> bool {
    use Keyword::*;
    matches!(
        keyword,
        AND | OR
            | XOR
            | NOT
            | IS
            | IN
            | LIKE
            | ILIKE
            | RLIKE
            | REGEXP
            | SIMILAR
            | AT
            | COLLATE
            | OPERATOR
            | OVERLAPS
            | MEMBER
            | NOTNULL
    )
}
