//! What the addresses of all connectors share: secrets, and `${NAME}` variables.

use std::fmt;

use crate::{Error, Result};

/// Text that may hold a password. It cannot be printed by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Removes this secret from a message that a driver wrote.
    pub fn scrub(&self, message: &str) -> String {
        if self.0.is_empty() { message.to_owned() } else { message.replace(&self.0, "***") }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether a value is one `${NAME}` and nothing else, and so tells no secret.
pub fn is_variable(value: &str) -> bool {
    value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')).is_some_and(is_name)
}

/// Replaces each `${NAME}` with that environment variable.
///
/// Call it on one value of a parsed address, so that a variable cannot add further options.
pub fn expand_variables(value: &str) -> Result<String> {
    let mut expanded = String::new();
    let mut rest = value;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        match after.split_once('}') {
            Some((name, tail)) if is_name(name) => {
                let missing = |_| Error::Address(format!("the environment variable {name} is not set"));
                expanded.push_str(&std::env::var(name).map_err(missing)?);
                rest = tail;
            }
            _ => {
                expanded.push_str("${");
                rest = after;
            }
        }
    }
    Ok(expanded + rest)
}
