//! libpq's `.pgpass`: lines of `host:port:database:user:password`.

use std::path::Path;

use farjoin_connector::Secret;

/// The password of the first line that fits. A file that others can read is ignored, as libpq ignores it.
pub(crate) fn find(path: &Path, wanted: [&str; 4]) -> Option<Secret> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
        return None;
    }
    std::fs::read_to_string(path).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let mut rest = line;
        for wanted in wanted {
            let any = rest.starts_with("*:");
            if field(&mut rest) != wanted && !any {
                return None;
            }
        }
        Some(Secret::new(field(&mut rest)))
    })
}

/// Takes the text up to the next colon that no backslash escapes.
fn field(rest: &mut &str) -> String {
    let mut chars = rest.chars();
    let mut text = String::new();
    while let Some(c) = chars.next().filter(|c| *c != ':') {
        text.push(if c == '\\' { chars.next().unwrap_or(c) } else { c });
    }
    *rest = chars.as_str();
    text
}
