//! Mends a statement's tokens, where the parser would misread them.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use crate::{Error, Result};

pub(super) fn mended(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    check_hints(&tokens)?;
    check_numbers(&tokens)?;
    Ok(with_selects(with_null_tests(tokens)))
}

/// Spells out `x ISNULL` and `x NOTNULL`, which would be aliases.
fn with_null_tests(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut spelled, mut ends_value) = (Vec::with_capacity(tokens.len()), false);
    for token in tokens {
        let word = if let Token::Word(word) = &token.token {
            Some(word).filter(|word| word.quote_style.is_none())
        } else {
            None
        };
        let words: &[_] = match word.filter(|_| ends_value).map(|word| word.value.as_str()) {
            Some("isnull") => &["IS", "NULL"],
            Some("notnull") => &["IS", "NOT", "NULL"],
            _ => &[],
        };
        ends_value = match &token.token {
            Token::Whitespace(_) => ends_value,
            Token::Word(_) => word.is_none_or(|word| !BEFORE_NAMES.contains(&word.keyword)),
            other => {
                matches!(other, Token::RParen | Token::RBracket | Token::Number(..) | Token::SingleQuotedString(_))
            }
        };
        spelled.extend(words.iter().map(|word| TokenWithSpan::new(Token::make_keyword(word), token.span)));
        spelled.extend(words.is_empty().then_some(token));
    }
    spelled
}

const BEFORE_NAMES: [Keyword; 10] = {
    use Keyword::*;
    [AS, SELECT, WHERE, AND, OR, NOT, BY, WHEN, THEN, ELSE]
};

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

/// The parser would read `1_000` as 1 under the alias `_000`, and likewise `5#3`.
fn check_numbers(tokens: &[TokenWithSpan]) -> Result<()> {
    let mut after_number = false;
    for (token, next) in tokens.iter().zip(tokens.iter().skip(1)) {
        after_number =
            matches!(token.token, Token::Number(..)) || (after_number && matches!(token.token, Token::Whitespace(_)));
        if let Token::Word(word) = &next.token
            && word.quote_style.is_none()
            && (matches!(token.token, Token::Number(..)) || (after_number && word.value.starts_with('#')))
        {
            return Err(Error::Syntax(format!("a number is followed by a letter, _ or #{}", next.span.start)));
        }
    }
    Ok(())
}

/// Puts `SELECT *` before each FROM that starts a query. The parser would give that query no columns.
fn with_selects(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::*;
    /// For each open parenthesis: whether a FROM in it would belong to something, and the one that did not.
    type Level = (bool, Option<usize>);
    let (mut levels, mut starts, mut previous) = (vec![Level::default()], Vec::new(), NoKeyword);
    let meaningful = tokens.iter().enumerate().filter(|(_, token)| !matches!(token.token, Token::Whitespace(_)));
    for (n, (at, token)) in meaningful.enumerate() {
        let keyword = if let Token::Word(word) = &token.token { word.keyword } else { NoKeyword };
        let (is_nested, Some(level)) = (levels.len() > 1, levels.last_mut()) else { break };
        match (&token.token, keyword) {
            (Token::LParen, _) => {
                levels.push((matches!(previous, EXTRACT | SUBSTRING | SUBSTR | TRIM | OVERLAY), None))
            }
            (Token::RParen, _) if is_nested => starts.extend(levels.pop().and_then(|level| level.1)),
            (_, UNION | INTERSECT) => starts.extend(std::mem::take(level).1),
            (_, EXCEPT) if level.1.is_some() => starts.extend(std::mem::take(level).1),
            (_, FROM) if previous == EXCEPT || (!level.0 && previous != DISTINCT) => *level = (true, Some(at)),
            (_, SELECT) => *level = (true, None),
            (_, DELETE | UPDATE | SHOW | COPY | FETCH) if n == 0 || previous == EXPLAIN => level.0 = true,
            (Token::Word(word), _) if previous == CREATE && word.value == "subscription" => level.0 = true,
            _ => {}
        }
        previous = keyword;
    }
    starts.extend(levels.into_iter().filter_map(|level| level.1));
    starts.sort_unstable();
    for at in starts.into_iter().rev() {
        let span = tokens[at].span;
        tokens.splice(at..at, [Token::make_keyword("select"), Token::Mul].map(|token| TokenWithSpan::new(token, span)));
    }
    tokens
}
