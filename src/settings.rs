//! What `SET` and `SHOW` work on.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use crate::{Error, Result};

/// What happens to a join with more keys than one IN clause takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum JoinReduction {
    Auto,
    InClause,
    Batches,
    Staged,
    Off,
}

const JOIN_REDUCTIONS: [(&str, JoinReduction); 5] = [
    ("auto", JoinReduction::Auto),
    ("in_clause", JoinReduction::InClause),
    ("batches", JoinReduction::Batches),
    ("staged", JoinReduction::Staged),
    ("off", JoinReduction::Off),
];

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub in_clause_max_keys: NonZeroUsize,
    pub join_reduction: JoinReduction,
    pub pushdown: bool,
    pub trace: bool,
    /// Without one, the session shares the database's [`default_memory_limit`].
    pub memory_limit: Option<usize>,
    pub threads: NonZeroUsize,
    pub statement_timeout: Option<Duration>,
    pub time_zone: Arc<str>,
    pub max_remote_rows: Option<NonZeroUsize>,
    pub read_only: bool,
}

impl Settings {
    /// Whether it lifts none of these limits. Any `memory_limit` of its own would add to the memory that sessions share.
    pub fn is_within(&self, limits: &Self) -> bool {
        fn within<T: Ord>(own: Option<T>, limit: Option<T>) -> bool {
            limit.is_none_or(|limit| own.is_some_and(|own| own <= limit))
        }
        (self.memory_limit.is_none() || limits.memory_limit.is_some())
            && within(self.memory_limit, limits.memory_limit)
            && within(self.statement_timeout, limits.statement_timeout)
            && within(self.max_remote_rows, limits.max_remote_rows)
            && self.threads <= limits.threads
            && self.in_clause_max_keys <= limits.in_clause_max_keys
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            in_clause_max_keys: const { NonZeroUsize::new(4500).unwrap() },
            join_reduction: JoinReduction::Auto,
            pushdown: true,
            trace: false,
            memory_limit: None,
            threads: std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN),
            statement_timeout: None,
            time_zone: "UTC".into(),
            max_remote_rows: None,
            read_only: false,
        }
    }
}

/// Six tenths of the machine's memory, or of the container's.
pub(crate) fn default_memory_limit() -> usize {
    static LIMIT: LazyLock<usize> = LazyLock::new(|| {
        let mut system = sysinfo::System::new();
        system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
        let total = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        usize::try_from(total / 10 * 6).unwrap_or(usize::MAX)
    });
    *LIMIT
}

pub(crate) struct Setting {
    pub name: &'static str,
    pub meaning: &'static str,
    pub show: fn(&Settings) -> String,
    /// Fails with what the value should have been.
    set: fn(&mut Settings, &str) -> Result<(), &'static str>,
}

const MAX_THREADS: usize = 1024;
const MIN_MEMORY: u64 = 16 << 20;

pub(crate) const SETTINGS: &[Setting] = &[
    Setting {
        name: "default_transaction_read_only",
        meaning: "on refuses every change, except after BEGIN READ WRITE",
        show: |s| on_or_off(s.read_only),
        set: |s, value| switch(value).map(|on| s.read_only = on),
    },
    Setting {
        name: "in_clause_max_keys",
        meaning: "most distinct keys in one IN clause",
        show: |s| s.in_clause_max_keys.to_string(),
        set: |s, value| positive(value).map(|keys| s.in_clause_max_keys = keys),
    },
    Setting {
        name: "join_reduction",
        meaning: "what happens past that cap: auto, in_clause, batches or staged; off never reduces",
        show: |s| JOIN_REDUCTIONS.iter().filter(|(_, mode)| *mode == s.join_reduction).map(|(name, _)| *name).collect(),
        set: |s, value| join_reduction(value).map(|mode| s.join_reduction = mode),
    },
    Setting {
        name: "max_remote_rows",
        meaning: "most rows that one statement may fetch from its sources; 0 is no limit",
        show: |s| s.max_remote_rows.map_or(0, NonZeroUsize::get).to_string(),
        set: |s, value| value.parse().map(|rows| s.max_remote_rows = NonZeroUsize::new(rows)).or(Err("a whole number")),
    },
    Setting {
        name: "memory_limit",
        meaning: "memory for joins, sorts and groups, past which they spill to disk",
        show: |s| format!("{}MB", s.memory_limit.unwrap_or_else(default_memory_limit) >> 20),
        set: |s, value| {
            let units = [("", 1), ("b", 1), ("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30), ("tb", 1 << 40)];
            let bytes = quantity(&value.to_lowercase().replace("ib", "b"), &units).filter(|bytes| *bytes >= MIN_MEMORY);
            let bytes = bytes.and_then(|bytes| usize::try_from(bytes).ok());
            bytes.map(|bytes| s.memory_limit = Some(bytes)).ok_or("a size of at least '16MB'")
        },
    },
    Setting {
        name: "pushdown",
        meaning: "off sends column lists and nothing else",
        show: |s| on_or_off(s.pushdown),
        set: |s, value| switch(value).map(|on| s.pushdown = on),
    },
    Setting {
        name: "statement_timeout",
        meaning: "how long a statement may take; 0 is no limit",
        show: |s| s.statement_timeout.map_or("0".to_owned(), |limit| format!("{}ms", limit.as_millis())),
        set: |s, value| {
            let millis = quantity(value, &[("", 1), ("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000)]);
            let limit = millis.map(|millis| (millis > 0).then(|| Duration::from_millis(millis)));
            limit.map(|limit| s.statement_timeout = limit).ok_or("a time such as '500ms', '30s' or '5min'")
        },
    },
    Setting {
        name: "threads",
        meaning: "how many parts of a query run at once",
        show: |s| s.threads.to_string(),
        set: |s, value| {
            let threads = positive(value).ok().filter(|threads| threads.get() <= MAX_THREADS);
            threads.map(|threads| s.threads = threads).ok_or("a whole number from 1 to 1024")
        },
    },
    Setting {
        name: "time_zone",
        meaning: "the zone in which instants are shown and taken apart",
        show: |s| s.time_zone.to_string(),
        set: |s, value| {
            let zone = if value.eq_ignore_ascii_case("utc") { "UTC" } else { value };
            let known = zone.parse::<arrow::array::timezone::Tz>();
            known.map(|_| s.time_zone = zone.into()).or(Err("a zone such as 'Europe/Paris' or '+02:00'"))
        },
    },
    Setting {
        name: "trace",
        meaning: "reports each remote statement",
        show: |s| on_or_off(s.trace),
        set: |s, value| switch(value).map(|on| s.trace = on),
    },
];

impl Setting {
    pub fn named(name: &str) -> Result<&'static Self> {
        let name = if name.eq_ignore_ascii_case("timezone") { "time_zone" } else { name };
        let found = SETTINGS.iter().find(|setting| setting.name == name);
        found.ok_or_else(|| Error::unknown("setting", name, SETTINGS.iter().map(|setting| setting.name)))
    }

    /// Sets a value, or the default.
    pub fn set(&self, settings: &mut Settings, value: Option<&str>, defaults: &Settings) -> Result<()> {
        // Its default may be no size, but a share of the database's memory.
        if (self.name, value) == ("memory_limit", None) {
            settings.memory_limit = defaults.memory_limit;
            return Ok(());
        }
        let value = value.map_or_else(|| (self.show)(defaults), str::to_owned);
        (self.set)(settings, &value).map_err(|wanted| bad_value(self.name, &value, wanted))
    }
}

pub(crate) fn bad_value(name: &str, value: &str, wanted: &str) -> Error {
    Error::invalid(format!("{name} takes {wanted}, not \"{value}\""))
}

pub(crate) fn positive(value: &str) -> Result<NonZeroUsize, &'static str> {
    value.parse().or(Err("a whole number above 0"))
}

pub(crate) fn switch(value: &str) -> Result<bool, &'static str> {
    match value.to_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" => Ok(false),
        _ => Err("on or off"),
    }
}

pub(crate) fn join_reduction(value: &str) -> Result<JoinReduction, &'static str> {
    let found = JOIN_REDUCTIONS.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found.map(|(_, mode)| *mode).ok_or("'auto', 'in_clause', 'batches', 'staged' or 'off'")
}

fn on_or_off(on: bool) -> String {
    if on { "on" } else { "off" }.to_owned()
}

/// Reads a number such as `1.5` and a unit.
fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(name, _)| *name == unit)?;
    let thousandths = farjoin_connector::values::parse_decimal(number.trim(), 18, 3)?.to_i128()?;
    u64::try_from(thousandths * i128::from(*factor) / 1000).ok()
}
