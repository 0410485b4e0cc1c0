//! Regular expressions, in which `.` matches a line end too, and a replacement is written as PostgreSQL's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListBuilder, StringArray, StringBuilder};
use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};
use regex::Regex;

use crate::semantics::function::{Returns, function};

fn text(value: Expr) -> Expr {
    cast(value, DataType::Utf8)
}

/// The flag also keeps the optimizer from taking a match of `.*` for a test for NULL, which is never NULL itself.
fn over_lines(pattern: Expr) -> Expr {
    match pattern.as_literal().and_then(|pattern| pattern.try_as_str()?) {
        // The optimizer would make a LIKE of it, in which a backslash escapes. It leaves alone what has an assertion.
        Some(own) if own.contains(r"\\") => lit(format!(r"(?s)(?:{own})(?:\b|\B)")),
        Some(own) => lit(format!("(?s){own}")),
        None => binary_expr(lit("(?s)"), Operator::StringConcat, text(pattern)),
    }
}

pub(super) fn mend_operator(mut expr: Expr) -> Expr {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    if let Expr::BinaryExpr(binary) = &mut expr
        && matches!(binary.op, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch)
    {
        *binary.right = over_lines(std::mem::take(&mut binary.right));
    }
    expr
}

pub(super) fn mend(mut call: ScalarFunction) -> Expr {
    let flags =
        call.args.get(2..).and_then(<[Expr]>::last).filter(|_| call.name() != "regexp_replace" || call.args.len() > 3);
    let is_by_line = flags.and_then(|flags| flags.as_literal()?.try_as_str()?).is_some_and(|flags| flags.contains('m'));
    if let Some(pattern) = call.args.get_mut(1).filter(|_| !is_by_line) {
        *pattern = over_lines(std::mem::take(pattern));
    }
    match (call.func.name(), &mut call.args[..]) {
        ("regexp_replace", [_, _, replacement, ..]) => {
            *replacement = function("replacement", Returns::Same, replacements).call(vec![text(replacement.clone())]);
        }
        ("regexp_match", [_, _] | [_, _, _]) => {
            let groups = function("groups of", Returns::This(DataType::new_list(DataType::Utf8, true)), groups);
            return groups.call(call.args.into_iter().chain([lit("")]).take(3).map(text).collect());
        }
        _ => {}
    }
    Expr::ScalarFunction(call)
}

/// In the notation of the `regex` crate.
fn replacements(values: &[ArrayRef]) -> Result<ArrayRef> {
    let translate = |own: &str| {
        let (mut out, mut characters) = (String::new(), own.chars().peekable());
        while let Some(character) = characters.next() {
            match (character, characters.next_if(|next| character == '\\' && matches!(next, '1'..='9' | '&' | '\\'))) {
                ('$', _) => out.push_str("$$"),
                // A group that no pattern has keeps DataFusion from reading a digit after the backslash.
                ('\\', Some('\\') | None) => out.push_str(r"\${999}"),
                (_, Some(group)) => out.extend(['$', '{', if group == '&' { '0' } else { group }, '}']),
                _ => out.push(character),
            }
        }
        out
    };
    Ok(Arc::new(values[0].as_string::<i32>().iter().map(|own| own.map(translate)).collect::<StringArray>()))
}

/// Takes texts, patterns and flags. Arrow's kernel leaves out a group that took no part, so the later ones move up.
fn groups(values: &[ArrayRef]) -> Result<ArrayRef> {
    let [texts, patterns, flags] = [0, 1, 2].map(|n| values[n].as_string::<i32>());
    let (mut lists, mut last) = (ListBuilder::new(StringBuilder::new()), None);
    for (text, pattern, flags) in itertools::izip!(texts, patterns, flags) {
        let Some((text, source)) = text.zip(pattern.zip(flags)) else {
            lists.append_null();
            continue;
        };
        let (_, regex) = match last.take().filter(|(known, _)| *known == source) {
            Some(known) => last.insert(known),
            None => {
                let regex = Regex::new(&format!("(?{}u){}", source.1, source.0));
                last.insert((source, regex.map_err(|error| exec_datafusion_err!("{error}"))?))
            }
        };
        let found = regex.captures(text);
        let groups = found.as_ref().map(|found| found.iter().skip(usize::from(found.len() > 1)));
        lists.append_option(groups.map(|groups| groups.map(|group| group.map(|group| group.as_str()))));
    }
    Ok(Arc::new(lists.finish()))
}
