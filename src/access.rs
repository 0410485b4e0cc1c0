//! The rights of a session.

use crate::{Error, Reason, Result};

/// Who a session is of.
#[derive(Debug, Clone, Default)]
pub(crate) enum Access {
    #[default]
    Admin,
    /// With the user's folded name and id.
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    Reader(String, i64),
}

impl Access {
    pub fn is_reader(&self) -> bool {
        matches!(self, Self::Reader(..))
    }

    /// Fails for a read-only user.
    pub fn allows(&self, what: &str) -> Result<()> {
        match self {
            Self::Admin => Ok(()),
            Self::Reader(name, _) => {
                Err(Error::of(Reason::Denied, format!("permission denied: read-only user \"{name}\" may not {what}")))
            }
        }
    }
}
