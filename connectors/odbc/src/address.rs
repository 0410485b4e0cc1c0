//! ODBC connection strings: `key=value;key={value with ; in it}`.

use farjoin_connector::{Error, Result, Secret, expand_variables, is_variable};
use itertools::Itertools;

/// The attributes in their order. Any value may be a secret.
#[derive(Debug, Clone, Default)]
pub(crate) struct Address(Vec<(String, Secret)>);

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |problem| Error::Address(format!("the ODBC connection string {problem}"));
        let (mut attributes, mut rest) = (Vec::new(), text.trim_start_matches([';', ' ']));
        while !rest.is_empty() {
            let (key, after) = rest
                .split_once('=')
                .filter(|(key, _)| !key.contains(';'))
                .ok_or_else(|| invalid("has a part without =; put a value that holds ; in braces"))?;
            let (value, tail) = match after.trim_start().strip_prefix('{') {
                Some(inner) => braced(inner).ok_or_else(|| invalid("has a brace that is never closed"))?,
                None => after.split_once(';').map_or((after.to_owned(), ""), |(value, tail)| (value.to_owned(), tail)),
            };
            attributes.push((key.trim().to_owned(), Secret::new(value)));
            rest = tail.trim_start_matches([';', ' ']);
        }
        Ok(Self(attributes))
    }

    pub fn expanded(&self) -> Result<Self> {
        self.0
            .iter()
            .map(|(key, value)| Ok((key.clone(), Secret::new(expand_variables(value.expose())?))))
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known.eq_ignore_ascii_case(key)).map(|(_, value)| value.expose())
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(known, _)| !known.eq_ignore_ascii_case(key));
    }

    /// Adds an attribute that is not there yet.
    pub fn default_to(&mut self, key: &str, value: &str) {
        if self.get(key).is_none() {
            self.0.push((key.to_owned(), Secret::new(value)));
        }
    }

    pub fn connection_string(&self) -> Secret {
        Secret::new(self.0.iter().map(|(key, value)| written(key, value.expose())).join(";"))
    }

    pub fn has_secret(&self) -> bool {
        self.0.iter().any(|(key, _)| is_secret(key))
    }

    /// A string that [`parse`](Self::parse) reads. A credential stays only if it is a variable.
    pub fn without_secrets(&self) -> String {
        let kept = |(key, value): &(String, Secret)| match value.expose() {
            value if is_secret(key) && !is_variable(value) => None,
            value if value.contains("${") && !value.contains(';') => Some(format!("{key}={value}")),
            value => Some(written(key, value)),
        };
        self.0.iter().filter_map(kept).join(";")
    }

    /// Removes the credentials from a message that a driver wrote.
    pub fn scrub(&self, message: &str) -> String {
        self.0
            .iter()
            .filter(|(key, _)| is_secret(key))
            .fold(message.to_owned(), |message, (_, value)| value.scrub(&message))
    }
}

/// The path of a key's file is none, and the password of that file is one.
fn is_secret(key: &str) -> bool {
    let key = key.to_lowercase();
    ["pwd", "pass", "token", "secret", "key"].iter().any(|part| key.contains(part))
        && !["file", "path", "sslkey"].iter().any(|end| key.ends_with(end))
}

fn written(key: &str, value: &str) -> String {
    if value.contains([';', '{', '}']) || value.trim() != value {
        format!("{key}={{{}}}", value.replace('}', "}}"))
    } else {
        format!("{key}={value}")
    }
}

/// Reads up to the closing brace. A brace inside is doubled, or closes a `${NAME}`.
fn braced(text: &str) -> Option<(String, &str)> {
    let (mut value, mut rest) = (String::new(), text);
    loop {
        let (part, tail) = rest.split_once('}')?;
        value.push_str(part);
        let closes_variable =
            part.rsplit_once("${").is_some_and(|(_, name)| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        rest = match tail.strip_prefix('}') {
            _ if closes_variable && tail.contains('}') => tail,
            Some(after_pair) => after_pair,
            None => return Some((value, tail)),
        };
        value.push('}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_cannot_add_an_attribute() -> Result<()> {
        let address = Address::parse("Driver={My Driver}; PWD={a;b}}c=d};UID={${WHO}};x=1")?;
        assert_eq!(
            (address.get("driver"), address.get("pwd"), address.get("uid")),
            (Some("My Driver"), Some("a;b}c=d"), Some("${WHO}"))
        );
        assert_eq!(address.connection_string().expose(), "Driver=My Driver;PWD={a;b}}c=d};UID={${WHO}}};x=1");
        assert_eq!(address.without_secrets(), "Driver=My Driver;UID=${WHO};x=1");
        assert_eq!(address.scrub("login a;b}c=d refused"), "login *** refused");
        Ok(())
    }
}
