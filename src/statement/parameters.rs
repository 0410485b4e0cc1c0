//! The values that a statement is given.

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use farjoin_connector::Name;

use crate::{Error, Result};

/// The values of `$1` and `$name`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parameters {
    pub positional: Vec<ScalarValue>,
    pub named: HashMap<String, ScalarValue>,
}

impl Parameters {
    pub fn get(&self, placeholder: &str) -> Result<ScalarValue> {
        let name = placeholder.trim_start_matches('$');
        let by_position = name.parse::<usize>().ok().and_then(|n| self.positional.get(n.checked_sub(1)?));
        let found = by_position.or_else(|| self.named.get(&Name::fold(name))).cloned();
        found.ok_or_else(|| {
            Error::invalid(format!("{placeholder} has no value{}", crate::error::suggestion(name, self.named.keys())))
        })
    }
}
