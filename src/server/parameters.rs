//! The settings of PostgreSQL that its clients set and read. None changes what farjoin sends.

use std::collections::BTreeMap;

use super::wire::{Fault, Outcome};
use crate::Session;
use crate::access::Access;
use crate::session::access::ADMIN;
use crate::settings::SETTINGS;

pub(super) const VERSION: &str = concat!("15.0 (farjoin ", env!("CARGO_PKG_VERSION"), ")");

enum Takes {
    /// A client that sets it loses nothing by that having no effect.
    Anything,
    /// Only values that start as one of these does, whatever their case.
    Only(&'static [&'static str]),
}

/// The name, the value at first, what it can be set to, and whether a client is told it without asking.
const PARAMETERS: [(&str, &str, Takes, bool); 21] = [
    ("application_name", "", Takes::Anything, true),
    ("bytea_output", "hex", Takes::Only(&["hex"]), false),
    ("client_encoding", "UTF8", Takes::Only(&["utf8", "utf-8", "'utf-8'", "unicode", "sql_ascii"]), true),
    ("client_min_messages", "notice", Takes::Anything, false),
    ("DateStyle", "ISO, MDY", Takes::Only(&["iso"]), true),
    ("default_transaction_isolation", "repeatable read", Takes::Only(&["read", "repeatable"]), false),
    ("extra_float_digits", "3", Takes::Anything, false),
    ("farjoin_version", env!("CARGO_PKG_VERSION"), Takes::Only(&[]), true),
    ("integer_datetimes", "on", Takes::Only(&[]), true),
    ("IntervalStyle", "postgres", Takes::Only(&["postgres"]), true),
    ("lock_timeout", "0", Takes::Anything, false),
    ("max_identifier_length", "63", Takes::Only(&[]), false),
    ("max_index_keys", "32", Takes::Only(&[]), false),
    ("password_encryption", "scram-sha-256", Takes::Only(&["scram"]), false),
    ("search_path", "main", Takes::Only(&["main", "public", "$user", "\"$user\""]), false),
    ("server_encoding", "UTF8", Takes::Only(&[]), true),
    ("server_version", VERSION, Takes::Only(&[]), true),
    ("server_version_num", "150000", Takes::Only(&[]), false),
    ("standard_conforming_strings", "on", Takes::Only(&["on"]), true),
    ("transaction_isolation", "repeatable read", Takes::Only(&["read", "repeatable"]), false),
    ("transaction_read_only", "off", Takes::Only(&[]), false),
];

pub(super) fn is_known(name: &str) -> bool {
    PARAMETERS.iter().any(|(known, ..)| known.eq_ignore_ascii_case(name))
}

#[derive(Default)]
pub(super) struct Parameters {
    application: String,
    database: String,
    told: BTreeMap<&'static str, String>,
}

impl Parameters {
    /// Takes those of the start-up message, with the `-c name=value` among its `options`.
    pub fn start(&mut self, given: &BTreeMap<String, String>, session: &Session) -> Outcome {
        self.database = given.get("database").or(given.get("user")).cloned().unwrap_or_default();
        let options = given.get("options").map(|options| options.replace("\\ ", "\0")).unwrap_or_default();
        let options = options
            .split(' ')
            .filter_map(|option| option.trim_start_matches("--").trim_start_matches("-c").split_once('='));
        let plain = given.iter().filter(|(name, _)| !["user", "database", "options"].contains(&name.as_str()));
        for (name, value) in plain.map(|(name, value)| (name.as_str(), value.as_str())).chain(options) {
            match is_known(name) {
                true => self.set(name, Some(&value.replace('\0', " ")))?,
                false if name == "replication" => {
                    return Err(Fault::Refused("0A000", "farjoin has no log to subscribe to".to_owned()));
                }
                false => session.set(&name.to_lowercase(), Some(&value.replace('\0', " ")), false)?,
            }
        }
        Ok(())
    }

    pub fn set(&mut self, name: &str, value: Option<&str>) -> Outcome {
        match (PARAMETERS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)), value) {
            (Some(("application_name", ..)), _) => {
                self.application = value.unwrap_or_default().chars().take(63).collect()
            }
            (Some((name, fixed, Takes::Only(starts), _)), Some(value))
                if !starts.iter().any(|start| value.to_lowercase().starts_with(start)) =>
            {
                return Err(Fault::Refused(
                    "0A000",
                    format!("{name} is always {fixed} here, and cannot be \"{value}\""),
                ));
            }
            _ => {}
        }
        Ok(())
    }

    /// Each with whether a client is told it without asking.
    pub fn all(&self, session: &Session) -> Vec<(&'static str, String, bool)> {
        let (settings, switch) = (session.settings(), |on: bool| if on { "on" } else { "off" }.to_owned());
        let value = |name: &str, fixed: &str| match name {
            "application_name" => self.application.clone(),
            "transaction_read_only" => switch(settings.read_only || session.access.is_reader()),
            _ => fixed.to_owned(),
        };
        let user = if let Access::Reader(user, _) = &session.access { user } else { ADMIN };
        let of_session = [
            ("TimeZone", settings.time_zone.to_string(), true),
            ("is_superuser", switch(user == ADMIN), true),
            ("session_authorization", user.to_owned(), true),
            ("database", self.database.clone(), false),
        ];
        let ours = SETTINGS.iter().map(|setting| (setting.name, (setting.show)(&settings), false));
        PARAMETERS
            .iter()
            .map(|(name, fixed, _, is_told)| (*name, value(name, fixed), *is_told))
            .chain(of_session)
            .chain(ours)
            .collect()
    }

    /// Those that the client has yet to be told.
    pub fn news(&mut self, session: &Session) -> Vec<(&'static str, String)> {
        let told = self.all(session).into_iter().filter(|(.., is_told)| *is_told).map(|(name, value, _)| (name, value));
        told.filter(|(name, value)| self.told.insert(name, value.clone()).as_ref() != Some(value)).collect()
    }
}
