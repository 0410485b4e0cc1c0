//! Connecting as libpq does, to servers that demand it.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::command_line::{Outcome, farjoin};
use crate::faults::{sessions, slow_source};
use crate::lab::{Client, Kind, POSTGRES, Source};
use crate::support::postgres::{Postgres, psql};
use crate::support::process::{Keeper, find_program, free_port, hand_over, output, server_folder, wait_until};

const PASSWORD: &str = "p@ss:w/rd";

/// Makes `name.crt` and `name.key`, signed by `ca` unless they are an authority's own.
pub fn certificate(folder: &Path, name: &str, is_authority: bool) {
    let mut openssl = Command::new("openssl");
    openssl.current_dir(folder).args([
        "req",
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-days",
        "2",
    ]);
    openssl.args(["-subj", &format!("/CN={name}"), "-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]);
    if !is_authority {
        openssl.args([
            "-CA",
            "ca.crt",
            "-CAkey",
            "ca.key",
            "-addext",
            "basicConstraints=CA:FALSE",
            "-addext",
            "subjectAltName=DNS:localhost",
        ]);
    }
    output(&mut openssl, "").unwrap();
    hand_over(&folder.join(format!("{name}.key")));
}

fn query(address: &str, environment: &[(&str, &str)]) -> Outcome {
    let home = tempfile::tempdir().unwrap();
    let script = format!(
        "SET trace = on; ATTACH '{address}' AS src; SELECT ssl FROM remote_query('src', 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()')"
    );
    let outcome = Outcome::of(
        farjoin().env("HOME", home.path()).envs(environment.iter().copied()).args([
            "--format=csv",
            "--no-header",
            "-c",
            &script,
        ]),
        "",
    );
    assert!(!outcome.stderr.contains("w/rd") && !outcome.stderr.contains("w%2Frd"), "{}", outcome.stderr);
    outcome
}

#[test]
fn passwords_tls_and_certificates() {
    let server = Postgres::start(&[], &["ssl=on", "ssl_ca_file=ca.crt", "wal_level=logical"], |data| {
        [("ca", true), ("stranger", true), ("server", false), ("carded", false)]
            .iter()
            .for_each(|(name, is_authority)| certificate(data, name, *is_authority));
        let rules = "local all postgres trust\nlocal all app scram-sha-256\nhostssl all app 127.0.0.1/32 scram-sha-256\n\
                     hostnossl all plain 127.0.0.1/32 trust\nhostssl all carded 127.0.0.1/32 cert\n";
        std::fs::write(data.join("pg_hba.conf"), rules).unwrap();
    });
    server.sql("postgres", &format!("CREATE USER app PASSWORD '{PASSWORD}'; CREATE USER plain; CREATE USER carded"));
    let (data, port) = (server.folder.join("data").display().to_string(), server.port.to_string());
    let url = |host: &str, options: &str| format!("postgresql://app:p%40ss:w%2Frd@{host}:{port}/postgres?{options}");
    let pairs = |rest: &str| format!("host=localhost hostaddr=127.0.0.1 port={port} dbname=postgres {rest}");
    let passfile = server.folder.join("pgpass");
    std::fs::write(&passfile, format!("# a comment\nother:*:*:*:no\nlocalhost:{port}:*:app:p@ss\\:w/rd\n")).unwrap();
    std::fs::set_permissions(&passfile, PermissionsExt::from_mode(0o600)).unwrap();
    let passfile = passfile.display().to_string();
    for (address, environment, uses_tls) in [
        (url("127.0.0.1", ""), &[][..], true),
        (url("127.0.0.1", "sslmode=allow"), &[], true),
        (url("127.0.0.1", "sslmode=require&channel_binding=require"), &[], true),
        (url("127.0.0.1", &format!("sslmode=verify-ca&sslrootcert={data}/ca.crt")), &[], true),
        (url("localhost", &format!("hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={data}/ca.crt")), &[], true),
        (format!("postgresql://plain@127.0.0.1:{},127.0.0.1:{port}/postgres", free_port()), &[], false),
        (pairs(&format!("user=carded sslcert={data}/carded.crt sslkey={data}/carded.key")), &[], true),
        (pairs("user=app"), &[("PGPASSFILE", passfile.as_str())], true),
        (pairs("user=app password=${SECRET}"), &[("SECRET", PASSWORD)], true),
        (
            "dbname=postgres".to_owned(),
            &[
                ("PGHOST", server.folder.to_str().unwrap()),
                ("PGPORT", &port),
                ("PGUSER", "app"),
                ("PGPASSWORD", PASSWORD),
            ],
            false,
        ),
    ] {
        let outcome = query(&address, environment);
        assert_eq!(outcome.stdout.trim(), uses_tls.to_string(), "{address}: {}", outcome.stderr);
    }
    server.sql("postgres", "ALTER USER app REPLICATION; ALTER USER carded REPLICATION; CREATE TABLE t (k int PRIMARY KEY); GRANT ALL ON t TO PUBLIC; CREATE PUBLICATION p FOR TABLE t");
    for (n, address) in [
        url("127.0.0.1", "sslmode=require&channel_binding=require"),
        url(
            "localhost",
            &format!("hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert={data}/ca.crt&channel_binding=disable"),
        ),
        pairs(&format!("user=carded sslcert={data}/carded.crt sslkey={data}/carded.key")),
    ]
    .iter()
    .enumerate()
    {
        let client = Client::new(&format!(
            "ATTACH '{address}' AS src (READ_WRITE); CREATE SUBSCRIPTION live FROM src PUBLICATION p; SYNC SUBSCRIPTION live"
        ));
        let rows = client
            .run(&format!("INSERT INTO src.t VALUES ({n}); SYNC SUBSCRIPTION live; SELECT count(*) - 1 FROM live.t"));
        assert_eq!(
            (
                rows,
                server.sql("postgres", "SELECT bool_and(ssl) FROM pg_stat_replication JOIN pg_stat_ssl USING (pid)")
            ),
            (n.to_string(), "t\n".to_owned())
        );
        client.run("DROP SUBSCRIPTION live");
    }
    for (address, status, cause) in [
        (url("127.0.0.1", "sslmode=disable"), 1, "pg_hba.conf"),
        (url("127.0.0.1", &format!("sslmode=verify-full&sslrootcert={data}/ca.crt")), 1, "not valid for name"),
        (url("127.0.0.1", &format!("sslmode=verify-ca&sslrootcert={data}/stranger.crt")), 1, "certificate"),
        (url("127.0.0.1", &format!("sslmode=require&sslrootcert={data}/stranger.crt")), 1, "certificate"),
        (url("127.0.0.1", "sslmode=verify-full"), 1, "sslrootcert"),
        (url("127.0.0.1", "sslmode=sure"), 1, "verify-full"),
        (url("127.0.0.1", "dbname=absent"), 1, "absent"),
        (pairs("user=app password=w/rd"), 1, "password authentication failed"),
        (pairs("user=app"), 1, "password"),
        (pairs("user=app password=${UNSET}"), 1, "UNSET"),
        (pairs("user=carded"), 1, "certificate"),
        (format!("postgresql://app:w%2Frd@127.0.0.1:{}/postgres", free_port()), 3, "cannot connect"),
        (format!("{}' AS src oops '", url("127.0.0.1", "")), 1, "syntax error"),
    ] {
        let outcome = query(&address, &[]);
        assert!(
            outcome.status == status && outcome.stderr.contains(cause),
            "{address}: {} {}",
            outcome.status,
            outcome.stderr
        );
    }
}

#[test]
fn a_silent_server_is_given_up_on() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("postgresql://u@{}/d?connect_timeout=1", silent.local_addr().unwrap());
    assert!(Client::new("").fails(&format!("ATTACH '{address}' AS src"), &["no answer in 1 s"]).is_transient());
}

#[test]
fn no_password_is_kept_where_it_can_be_read() {
    let source = Source::new(Kind::Postgres, "");
    let address = source.address().replace("postgres@", "postgres:hunter2@");
    let client = Client::new(&format!("ATTACH '{address}' AS src"));
    let shown = client.run("EXPLAIN ANALYZE VERBOSE SELECT * FROM src.series; SELECT * FROM system.remote_queries; SELECT * FROM system.sources");
    let connector = farjoin::connector_for(&farjoin::connector::Secret::new(&address)).unwrap();
    let mistakes = [
        "ATACH '@' AS x",
        "ATTACH '@'",
        "ATTACH '@' AS src",
        "SELECT * FROM '@'",
        "SELECT * FROM remote_query('@', 'x')",
        "DETACH '@'",
        "ATTACH DATABASE \"@\" AS x",
    ];
    let errors = mistakes.map(|sql| {
        client.cells(&sql.replace('@', &address)).map_err(|error| format!("{error} {error:?}")).unwrap_err()
    });
    let all = format!("{shown} {connector:?} {:?} {:?} {errors:?}", client.session, client.database);
    assert!(!all.contains("hunter2"), "{all}");
}

/// A table large enough to be read in ranges.
const WIDE: &str =
    "CREATE TABLE t AS SELECT n AS k, repeat('x', 400) AS secret FROM generate_series(1, 40000) n; ANALYZE t;";

fn reads_and_joins(client: &Client) {
    client.check("CREATE OR REPLACE TABLE r AS SELECT k FROM src.t; SELECT count(*), sum(k) FROM r", "40000|800020000");
    client
        .check(
            "SET join_reduction = 'staged'; SELECT count(*) FROM generate_series(1, 5000) g(k) JOIN src.t USING (k)",
            "5000",
        )
        .fetched(5000);
}

#[test]
fn through_a_pooler_with_one_server_connection() {
    let source = slow_source(Kind::Postgres);
    source.run(WIDE);
    let (folder, port) = (server_folder(), free_port());
    let config = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n",
        POSTGRES.port
    );
    std::fs::write(folder.join("pgbouncer.ini"), config).unwrap();
    let pgbouncer = find_program("pgbouncer").expect("pgbouncer is installed");
    let _pooler = Keeper::server(&folder, "KILL", &[pgbouncer.to_str().unwrap(), "pgbouncer.ini"]);
    let leftovers =
        || output(&mut psql(&source.address_at(port)), "SHOW timezone; SELECT count(*) FROM pg_prepared_statements");
    wait_until("PgBouncer answers", || leftovers().is_ok());
    let client = Client::new(&format!("ATTACH '{}' AS src", source.address_at(port)));
    reads_and_joins(&client);
    client.check("SELECT * FROM remote_query('src', 'SELECT 1')", "1");
    assert_eq!(leftovers().unwrap(), "America/Denver\n0\n");
    client.fails("SET statement_timeout = '1s'; SELECT * FROM src.slow", &["timed out"]);
    wait_until("the statement stops", || sessions(&source, true).is_empty());
}

#[test]
fn on_a_hot_standby() {
    let primary = Postgres::start(&[], &[], |_| {});
    primary.sql("postgres", WIDE);
    let standby = primary.standby();
    reads_and_joins(&Client::new(&format!("ATTACH '{}' AS src", standby.url("postgres"))));
}

#[test]
fn as_a_role_that_may_read_some_columns() {
    let source = Source::new(Kind::Postgres, &format!("{WIDE} CREATE USER narrow; GRANT SELECT (k) ON t TO narrow"));
    let client = Client::new(&format!("ATTACH '{}' AS src", source.address().replace("postgres@", "narrow@")));
    reads_and_joins(&client);
    client.fails("SELECT secret FROM src.t", &["permission denied", "42501"]);
    client.check("SELECT count(*) FROM src.t", "40000");
}
