//! The names under which DataFusion knows columns that differ only in letter case.

pub(crate) fn clashing_name(spelling: &str) -> String {
    format!("\"{spelling}\"")
}

pub(crate) fn clashing_spelling(name: &str) -> Option<&str> {
    name.strip_prefix('"')?.strip_suffix('"')
}
