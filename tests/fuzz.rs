//! Damages sound input at random. Whatever comes of it is rows or an error, and never a panic.
//!
//! `FARJOIN_ROUNDS` multiplies the rounds, and `FARJOIN_SEED` picks other ones.

use farjoin::connector::Secret;
use farjoin::server::{Options, Server};
use futures::SinkExt;

use crate::lab::{Client, RUNTIME};

const PIECES: [&str; 34] = [
    "'",
    "\"",
    "\\",
    "(",
    ")",
    ",",
    ";",
    ".",
    "-",
    "\n",
    "\r",
    "\t",
    " ",
    "\0",
    "é",
    "\u{feff}",
    "{",
    "}",
    "[",
    "]",
    "$1",
    "$$",
    "/*",
    "::",
    "=",
    "%",
    ":",
    "0",
    "99999999999999999999",
    "e400",
    "NULL",
    " FROM ",
    "${",
    "@",
];

/// Calls `take` with damaged samples, of which it must accept some and refuse some.
fn fuzz(samples: &[&[u8]], rounds: u64, mut take: impl FnMut(&[u8]) -> bool) {
    let number = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (mut random, rounds) =
        (fastrand::Rng::with_seed(number("FARJOIN_SEED", 0)), rounds * number("FARJOIN_ROUNDS", 1));
    let mut accepted = 0;
    for _ in 0..rounds {
        let mut input = random.choice(samples).unwrap().to_vec();
        for _ in 0..random.usize(1..4) {
            let (start, other) = (random.usize(..=input.len()), random.choice(samples).unwrap());
            let put = match random.u8(..4) {
                0 => Vec::new(),
                1 => vec![random.u8(..)],
                2 => other[random.usize(..other.len())..].iter().take(random.usize(..24)).copied().collect(),
                _ => random.choice(PIECES).unwrap().into(),
            };
            input.splice(start..input.len().min(start + random.usize(..4)), put);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| take(&input)));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("on {}", input.escape_ascii())));
    }
    assert!((1..rounds).contains(&accepted), "{accepted} of {rounds}");
}

/// A panic on another thread comes back as an error.
fn is_ok<T>(outcome: farjoin::Result<T>) -> bool {
    outcome.inspect_err(|error| assert!(!error.to_string().contains("panic"), "{error}")).is_ok()
}

#[test]
fn statements() {
    let client = Client::new("CREATE TABLE t (k int, s text, d date)");
    let samples: [&[u8]; 9] = [
        b"SELECT /*+ LARGE(b) */ a.k, E'\\n' || b.s FROM t a JOIN t (dblargetable=yes) b USING (k) -- note",
        b"CREATE OR REPLACE TEMP TABLE u PARTITION BY (k % 2) ORDER BY (d DESC) AS FROM t",
        b"CREATE OR REPLACE MATERIALIZED VIEW m PARTITION BY (k) AS SELECT k, count(*) FROM t GROUP BY k",
        b"EXPLAIN REFRESH MATERIALIZED VIEW m PRUNE USING (SELECT 1) CASCADE",
        b"UPDATE t SET (k, s) = (1, $x$a$x$) FROM t o WHERE o.k = t.k",
        b"SET statement_timeout = '1.5min'; SET time_zone TO '+02:00'; RESET ALL",
        b"SELECT '1 year 2 mons -03:04:05.5'::interval, '2024-02-29 10:00:00.5+02'::timestamptz, '1.5e3'::numeric",
        b"SELECT '\\x00ff'::bytea, 'a\\001'::bytea, '0001-01-01 BC'::date, '00000000-0000-0000-0000-00000000000a'::uuid",
        b"ALTER SUBSCRIPTION s ADD TABLE a.b, c; DROP SUBSCRIPTION IF EXISTS s CASCADE FORCE",
    ];
    fuzz(&samples, 1500, |input| {
        let sql = String::from_utf8_lossy(input);
        is_ok(
            client
                .cells(&sql)
                .inspect_err(|error| assert!(error.place(&sql).is_none_or(|place| sql.get(place).is_some()))),
        )
    });
}

#[test]
fn addresses() {
    let samples: [&[u8]; 3] = [
        b"postgresql://u:p%40w@[::1]:5,h2/db?sslmode=require&password=${X}",
        b"host=a,b port=1,2 password='it\\'s' options=-cx=1",
        b"odbc:Driver={A b};PWD={a}};b};Server=${HOST}",
    ];
    fuzz(&samples, 20_000, |input| {
        let address = Secret::new(String::from_utf8_lossy(input));
        farjoin::connector_for(&address).map(|connector| connector.stored_address()).is_ok()
    });
}

#[test]
fn files() {
    let (client, folder) = (Client::new(""), tempfile::tempdir().unwrap());
    let csv: [&[u8]; 3] = [
        b"id,amount,day,at,note\n1,-2.50,2024-02-29,2024-01-01 10:00:00,\"a,\"\"b\"\n20,3.5,2024-03-01,2024-01-02 11:00:00,c\n",
        b"Title\r\n\r\nk;v;d\r\n007;(1.234,50);31.12.2024\r\n8;2,5-;1.1.2025 9:30\r\n",
        b"a\tb\ntrue\t1e-3\nfalse\t3 March 2024\n",
    ];
    let json: [&[u8]; 2] =
        [br#"[{"a": 1, "b": [1.5, null]}, {"c": {"d": "\u00e9"}}]"#, b"{\"a\": 1}\n{\"a\": \"x\", \"b\": true}\n"];
    for (name, samples) in [("f.csv", &csv[..]), ("f.json", &json[..])] {
        let path = folder.path().join(name);
        fuzz(samples, 400, |input| {
            std::fs::write(&path, input).unwrap();
            is_ok(client.cells(&format!("FROM '{}'", path.display())))
        });
    }
}

#[test]
fn what_a_client_sends() {
    let client = RUNTIME.block_on(async {
        let options = Options { listen: "127.0.0.1:0".to_owned(), ..Options::new(Secret::new("x")) };
        let server = Server::bind(farjoin::Database::in_memory().unwrap(), options).await.unwrap();
        let address = format!("postgresql://admin:x@{}", server.address());
        tokio::spawn(server.run(std::future::pending()));
        let (client, connection) = tokio_postgres::connect(&address, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute("CREATE TABLE t (k int, s text, l int[], b bytea)").await.map(|()| client).unwrap()
    });
    let answered = |outcome: Result<(), tokio_postgres::Error>| {
        outcome.inspect_err(|error| assert!(error.code().is_some(), "{error}")).is_ok()
    };
    let binary = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0\0\x04\0\0\0\x04\0\0\0\x01\0\0\0\x14some text to be hurt\xff\xff\xff\xff\0\0\0\x02ab\xff\xff";
    for (format, sample) in [
        ("text", &b"1\ta\\tb\\x41\\101\t{1,NULL}\t\\\\x00\n2\t\\N\t{}\tab\n"[..]),
        ("csv", b"1,\"a\"\"\nb\",\"{1,2}\",\r\n"),
        ("binary", binary),
    ] {
        fuzz(&[sample], 300, |input| {
            answered(RUNTIME.block_on(async {
                let mut sink = Box::pin(client.copy_in(&format!("COPY t FROM STDIN (FORMAT {format})")).await?);
                sink.send(bytes::Bytes::copy_from_slice(input)).await?;
                sink.close().await
            }))
        });
    }
    let queries: [&[u8]; 2] = [
        b"SELECT c.oid::regclass, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid) FROM pg_catalog.pg_class c WHERE relname OPERATOR(pg_catalog.~) '^t'",
        b"SELECT (current_schemas(true))[1], s.r FROM generate_series(1, 2) s(r), pg_type WHERE typname = ANY ('{int4,text}') AND typname ILIKE 'I%'",
    ];
    fuzz(&queries, 400, |input| {
        answered(RUNTIME.block_on(client.batch_execute(&String::from_utf8_lossy(input).replace('\0', ""))))
    });
}
