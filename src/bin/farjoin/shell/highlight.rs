//! Colours for SQL as it is typed.

use farjoin::{Lexeme, Script};
use nu_ansi_term::{Color, Style};
use reedline::StyledText;

const KEYWORDS: &str = "ADD ALL ALTER ANALYZE AND ANY AS ASC ATTACH BEGIN BETWEEN BY CASCADE CASE CAST CHECKPOINT COMMIT \
    COPY CREATE CROSS CUBE DELETE DESC DESCRIBE DETACH DISABLE DISTINCT DROP ELSE ENABLE END EXCEPT EXISTS EXPLAIN FALSE \
    FILTER FOR FROM FULL GROUP GROUPING HAVING IF ILIKE IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LEFT LIKE LIMIT \
    MATERIALIZED NOT NULL NULLS OFFSET ON OR ORDER OUTER OVER PARTITION PROMOTE PRUNE PUBLICATION QUALIFY READ_WRITE \
    RECURSIVE REFRESH RENAME REPLACE RESET RIGHT ROLLBACK ROLLUP SCHEMA SCHEMAS SELECT SET SETS SHOW SUBSCRIPTION SWAP SYNC \
    TABLE TABLES TEMP THEN TO TRUE TRUNCATE UNION UPDATE USING VALUES VIEW WHEN WHERE WITH";

pub(super) fn keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.split(' ')
}

pub(super) fn is_keyword(word: &str) -> bool {
    keywords().any(|keyword| keyword.eq_ignore_ascii_case(word))
}

pub(super) struct Highlighter;

impl reedline::Highlighter for Highlighter {
    fn highlight(&self, line: &str, _: usize) -> StyledText {
        let style = |kind, text: &str| match kind {
            Lexeme::Comment => Style::new().dimmed(),
            Lexeme::Text => Color::Yellow.normal(),
            Lexeme::Word if text.starts_with(|c: char| c.is_ascii_digit()) => Color::Magenta.normal(),
            Lexeme::Word if is_keyword(text) => Color::Green.bold(),
            _ => Style::new(),
        };
        let mut styled = StyledText::new();
        Script::lexemes(line).for_each(|(kind, text)| styled.push((style(kind, text), text.to_owned())));
        styled
    }
}
