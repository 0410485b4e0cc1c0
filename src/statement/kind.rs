//! The kinds of thing that have a name.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Schema,
    Source,
    Table,
    View,
    MaterializedView,
    Subscription,
    SubscribedTable,
    User,
}

impl Kind {
    /// For someone who took it for something else.
    pub fn advice(self) -> &'static str {
        match self {
            Self::MaterializedView => "; it is changed by REFRESH, ALTER and DROP MATERIALIZED VIEW",
            Self::SubscribedTable => "; it is read-only, and is removed by ALTER SUBSCRIPTION … DROP TABLE",
            _ => "",
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Schema => "schema",
            Self::Source => "source",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Subscription => "subscription",
            Self::SubscribedTable => "subscribed table",
            Self::User => "user",
        })
    }
}
