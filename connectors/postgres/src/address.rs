//! Connection strings, read as libpq reads them.
//!
//! No error here repeats any part of the string but a known keyword: a mistyped password could be in any other.

use std::collections::BTreeMap;

use farjoin_connector::{Error, Result, Secret, expand_variables, is_variable};
use itertools::Itertools;

/// Each keyword, with the environment variable that stands in for it.
const KEYWORDS: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("keepalives", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("keepalives_count", ""),
    ("tcp_user_timeout", ""),
    // Accepted and without effect: text always arrives as UTF-8.
    ("client_encoding", ""),
];
const DEFAULT_PORT: u16 = 5432;

#[derive(Debug, Clone, Default)]
pub(crate) struct Address(BTreeMap<&'static str, Secret>);

#[derive(Clone)]
pub(crate) struct Host {
    /// A host name, an IP address or the folder of a Unix socket.
    pub name: String,
    pub ip: Option<std::net::IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.ip.is_none() && self.name.starts_with('/')
    }
}

fn invalid(problem: &str) -> Error {
    Error::Address(format!("the PostgreSQL address {problem}"))
}

fn decode(part: &str) -> Result<String> {
    let decoded = percent_encoding::percent_decode_str(part).decode_utf8();
    Ok(decoded.map_err(|_| invalid("has a %-escape that is not UTF-8"))?.into_owned())
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let mut address = Self::default();
        match text.strip_prefix("postgresql://").or_else(|| text.strip_prefix("postgres://")) {
            Some(url) => address.read_url(url)?,
            None => address.read_pairs(text)?,
        }
        Ok(address)
    }

    pub fn set(&mut self, keyword: &str, value: String) -> Result<()> {
        let Some((keyword, _)) = KEYWORDS.iter().find(|(known, _)| *known == keyword) else {
            return Err(invalid(&format!(
                "has an unknown option; it takes {}",
                KEYWORDS.iter().map(|(k, _)| k).join(", ")
            )));
        };
        if !value.is_empty() {
            self.0.insert(keyword, Secret::new(value));
        }
        Ok(())
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let authority = &url[..url.find('/').unwrap_or(url.len())];
        let rest = match authority.rfind('@') {
            Some(at) if !authority[..at].contains('?') || authority[..at].contains(':') => {
                let (user, password) = url[..at].split_once(':').unwrap_or((&url[..at], ""));
                self.set("user", decode(user)?)?;
                self.set("password", decode(password)?)?;
                &url[at + 1..]
            }
            _ => url,
        };
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
        if database.contains('@') {
            return Err(invalid("has an @ after a /; in a password write / as %2F and @ as %40"));
        }
        let hosts = hosts.split(',').map(|host| match host.strip_prefix('[').and_then(|host| host.split_once(']')) {
            Some((ip, port)) => (ip, port.trim_start_matches(':')),
            None => host.split_once(':').unwrap_or((host, "")),
        });
        let (names, ports): (Vec<_>, Vec<_>) = hosts.unzip();
        self.set("host", decode(&names.join(","))?)?;
        self.set("port", ports.join(","))?;
        self.set("dbname", decode(database)?)?;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').ok_or_else(|| invalid("has an option without ="))? {
                ("ssl", "true") => self.set("sslmode", "require".to_owned())?,
                (keyword, value) => self.set(&decode(keyword)?, decode(value)?)?,
            }
        }
        Ok(())
    }

    fn read_pairs(&mut self, text: &str) -> Result<()> {
        let mut rest = text.trim_start();
        while !rest.is_empty() {
            let (keyword, after) =
                rest.split_once('=').ok_or_else(|| invalid("has a word without =; quote a value that holds blanks"))?;
            let after = after.trim_start();
            let (quoted, mut chars) =
                after.strip_prefix('\'').map_or((false, after.chars()), |inner| (true, inner.chars()));
            let mut value = String::new();
            loop {
                match chars.next() {
                    Some('\\') => value.extend(chars.next()),
                    Some('\'') if quoted => break,
                    Some(c) if c.is_whitespace() && !quoted => break,
                    Some(c) => value.push(c),
                    None if quoted => return Err(invalid("has a quote that is never closed")),
                    None => break,
                }
            }
            self.set(keyword.trim_end(), value)?;
            rest = chars.as_str().trim_start();
        }
        Ok(())
    }

    /// As a URL. A password stays only if it is a variable.
    pub fn without_password(&self) -> String {
        const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b'%').add(b'&').add(b'@');
        let kept = self.0.iter().filter(|(keyword, value)| **keyword != "password" || is_variable(value.expose()));
        let pair = |(keyword, value): (_, &Secret)| {
            format!("{keyword}={}", percent_encoding::utf8_percent_encode(value.expose(), RESERVED))
        };
        format!("postgresql:///?{}", kept.map(pair).format("&"))
    }

    /// Fills in `${NAME}` and the `PG*` variables as they stand now.
    pub fn resolve(&self) -> Result<Self> {
        let mut resolved = Self::default();
        for (keyword, variable) in KEYWORDS {
            let value = match self.get(keyword) {
                Some(value) => expand_variables(value)?,
                None => std::env::var(variable).unwrap_or_default(),
            };
            resolved.set(keyword, value)?;
        }
        Ok(resolved)
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.0.get(keyword).map(Secret::expose)
    }

    pub fn number<T: std::str::FromStr>(&self, keyword: &str) -> Result<Option<T>> {
        self.get(keyword)
            .map(|value| value.parse().map_err(|_| invalid(&format!("needs a whole number for {keyword}"))))
            .transpose()
    }

    /// The value that a keyword picks among `choices`.
    pub fn choice<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let pick = |value| {
            let found = choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice);
            found.ok_or_else(|| {
                invalid(&format!("needs one of {} for {keyword}", choices.iter().map(|(name, _)| name).join(", ")))
            })
        };
        self.get(keyword).map(pick).transpose()
    }

    pub fn hosts(&self) -> Result<Vec<Host>> {
        let list = |keyword| self.get(keyword).unwrap_or_default().split(',').collect_vec();
        let (names, ips, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = names.len().max(ips.len());
        if ports.len() != 1 && ports.len() != count {
            return Err(invalid("needs one port, or one for each host"));
        }
        let host = |n: usize| {
            let given = |list: &[&'_ str]| list.get(n).copied().filter(|part| !part.is_empty()).map(str::to_owned);
            let port = match ports[n.min(ports.len() - 1)] {
                "" => DEFAULT_PORT,
                port => port.parse().map_err(|_| invalid("has a port that is not a number up to 65535"))?,
            };
            let ip = given(&ips)
                .map(|ip| ip.parse())
                .transpose()
                .map_err(|_| invalid("needs an IP address for hostaddr"))?;
            Ok(Host { name: given(&names).or_else(|| given(&ips)).unwrap_or_else(|| default_host(port)), ip, port })
        };
        (0..count).map(host).collect()
    }
}

/// The folder of the local server's socket, which differs between builds of PostgreSQL.
fn default_host(port: u16) -> String {
    let has_socket = |folder: &&str| std::path::Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    ["/var/run/postgresql", "/tmp"].into_iter().find(has_socket).unwrap_or("localhost").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_mean_the_same() -> Result<()> {
        let url = Address::parse("postgresql://a%40b:p%2F'w%20d@h1:1,[::1]:2/my%20db?sslmode=require")?;
        let pairs =
            Address::parse(r"user=a@b password = 'p/\'w d' host=h1,::1 port=1,2 dbname=my\ db sslmode=require")?;
        assert_eq!(url.0, pairs.0);
        assert_eq!(url.get("password"), Some("p/'w d"));
        assert_eq!(
            url.hosts()?.iter().map(|host| (host.name.as_str(), host.port)).collect_vec(),
            [("h1", 1), ("::1", 2)]
        );
        Ok(())
    }

    #[test]
    fn a_mistyped_address_does_not_show_its_password() {
        for text in [
            "postgresql://u:hunter2/x@h/db",
            "postgresql://u:hunter2/db",
            "postgresql://u:hunter2?x@h/db?hunter2=1",
            "password=a hunter2 host=h",
            "password='hunter2",
        ] {
            let error = Address::parse(text).and_then(|address| address.hosts()).err().map(|error| error.to_string());
            assert!(error.is_some_and(|message| !message.contains("hunter2")), "{text}");
        }
    }
}
